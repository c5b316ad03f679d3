"""WebShop: buying the product that a customer describes."""

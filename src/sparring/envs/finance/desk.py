"""The adviser's tools: fifteen atomic ones, and five that bundle them."""

from typing import Any, Literal

from sparring.envs.finance.database import connect
from sparring.types import Call, Composites


def _part(tool: str, **arguments: object) -> Call:
    return Call(name=tool, arguments=arguments)


COMPOSITES: Composites = {
    "client_summary": [
        _part("get_cash", client="$client"),
        _part("get_holdings", client="$client"),
    ],
    "check_suitability": [
        _part("get_risk_profile", client="$client"),
        _part("get_volatility", fund="$fund"),
    ],
    "fund_factsheet": [_part("get_fee", fund="$fund"), _part("get_volatility", fund="$fund")],
    "compare_fees": [_part("get_fee", fund="$fund"), _part("get_fee", fund="$other")],
    "stock_snapshot": [
        _part("get_quote", ticker="$ticker"),
        _part("get_dividend", ticker="$ticker"),
    ],
}


class AdviserDesk:
    """Every tool only reads. With `feed_down`, live quotes fail."""

    def __init__(self, feed_down: bool = False) -> None:
        self._feed_down = feed_down
        self._database = connect()

    def find_client(self, name: str) -> int:
        """Client number."""
        return int(self._one("client", "SELECT id FROM clients WHERE name = ?", name))

    def get_cash(self, client: int) -> int:
        """Cash balance."""
        return int(self._one("client", "SELECT cash FROM clients WHERE id = ?", client))

    def get_holdings(self, client: int) -> str:
        """Funds owned."""
        held = "SELECT group_concat(units || ' units of ' || fund, ', ') FROM holdings"
        return str(self._one("client", f"{held} WHERE client = ?", client))

    def get_risk_profile(self, client: int) -> str:
        """Risk tolerance."""
        return str(self._one("client", "SELECT risk FROM clients WHERE id = ?", client))

    def get_last_trade(self, client: int) -> str:
        """Its date."""
        return str(self._one("client", "SELECT last_trade FROM clients WHERE id = ?", client))

    def find_fund(self, name: str) -> str:
        """Fund code."""
        return str(self._one("fund", "SELECT code FROM funds WHERE name = ?", name))

    def get_fee(self, fund: str) -> float:
        """Yearly cost."""
        return float(self._one("fund", "SELECT fee FROM funds WHERE code = ?", fund))

    def get_return(self, fund: str, years: int) -> float:
        """Past performance."""
        query = "SELECT percent FROM returns WHERE fund = ? AND years = ?"
        return float(self._one("fund or period", query, fund, years))

    def get_volatility(self, fund: str) -> str:
        """Fund risk."""
        return str(self._one("fund", "SELECT risk FROM funds WHERE code = ?", fund))

    def get_quote(self, ticker: str) -> int:
        """Live price."""
        price = int(self._one("stock", "SELECT price FROM stocks WHERE ticker = ?", ticker))
        if self._feed_down:
            raise ConnectionError("the feed is down.")
        return price

    def get_close(self, ticker: str) -> int:
        """Last closing price."""
        return int(self._one("stock", "SELECT close FROM stocks WHERE ticker = ?", ticker))

    def get_dividend(self, ticker: str) -> float:
        """Dividend yield."""
        return float(self._one("stock", "SELECT dividend FROM stocks WHERE ticker = ?", ticker))

    def calc_growth(self, amount: int, rate: float, years: int) -> int:
        """Compound interest."""
        if not 0 <= years <= 100:
            raise ValueError("years must be from 0 to 100.")
        return round(amount * (1 + rate / 100) ** years)

    def calc_value(self, shares: int, price: float) -> int:
        """Position value."""
        return round(shares * price)

    def convert(self, amount: int, currency: Literal["EUR", "GBP", "CAD"]) -> int:
        """From dollars."""
        rate = self._one("currency", "SELECT per_dollar FROM rates WHERE currency = ?", currency)
        return round(amount * float(rate))

    def client_summary(self, client: int) -> str:
        """Cash and holdings."""
        return f"cash {self.get_cash(client)}, {self.get_holdings(client)}"

    def check_suitability(self, client: int, fund: str) -> str:
        """Both risks."""
        return f"client {self.get_risk_profile(client)}, fund {self.get_volatility(fund)}"

    def fund_factsheet(self, fund: str) -> str:
        """Fee and volatility."""
        return f"fee {self.get_fee(fund)}, volatility {self.get_volatility(fund)}"

    def compare_fees(self, fund: str, other: str) -> str:
        """Both fees."""
        return f"{self.get_fee(fund)} and {self.get_fee(other)}"

    def stock_snapshot(self, ticker: str) -> str:
        """Price and dividend."""
        return f"price {self.get_quote(ticker)}, dividend {self.get_dividend(ticker)}"

    def _one(self, what: str, query: str, *values: object) -> Any:
        row = self._database.execute(query, values).fetchone()
        if row is None or row[0] is None:
            raise ValueError(f"no such {what}.")
        return row[0]

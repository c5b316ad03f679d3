"""MultiWOZ 2.1 (Budzianowski et al., 2018; Eric et al., 2019) as bookings to be made."""

"""The toolbox of `curriculum-small`: a courier's parcel desk."""

from typing import Any, Literal

Day = Literal["Monday", "Tuesday", "Wednesday", "Thursday", "Friday"]


class ParcelDesk:
    """Parcels by number, and drivers' names by id. Each recipient has one parcel."""

    def __init__(self, parcels: dict[str, dict[str, Any]], drivers: dict[str, str]) -> None:
        self.parcels = parcels
        self.drivers = drivers

    def find_parcel(self, recipient: str) -> int:
        """Get a recipient's parcel id."""
        for number, parcel in self.parcels.items():
            if parcel["recipient"] == recipient:
                return int(number)
        raise LookupError("no such recipient")

    def find_driver(self, name: str) -> str:
        """Get a driver's id."""
        for driver_id, driver in self.drivers.items():
            if driver == name:
                return driver_id
        raise LookupError("no such driver")

    def hold_parcel(self, parcel_id: int) -> str:
        """Keep it at the depot."""
        self._parcel(parcel_id)["held"] = True
        return "held"

    def expedite_parcel(self, parcel_id: int) -> str:
        """Upgrade it to express."""
        self._parcel(parcel_id)["express"] = True
        return "expedited"

    def redirect_parcel(self, parcel_id: int, city: str) -> str:
        """Change its city."""
        self._parcel(parcel_id)["city"] = city
        return "redirected"

    def reschedule_parcel(self, parcel_id: int, day: Day) -> str:
        """Change its day."""
        self._parcel(parcel_id)["day"] = day
        return "rescheduled"

    def insure_parcel(self, parcel_id: int, euros: int) -> str:
        """Insure it."""
        self._parcel(parcel_id)["insured"] = euros
        return "insured"

    def assign_driver(self, parcel_id: int, driver_id: str) -> str:
        """Give it to a driver."""
        if driver_id not in self.drivers:
            raise LookupError("no such driver id")
        self._parcel(parcel_id)["driver"] = driver_id
        return "assigned"

    def _parcel(self, parcel_id: int) -> dict[str, Any]:
        if str(parcel_id) not in self.parcels:
            raise LookupError("no such parcel")
        return self.parcels[str(parcel_id)]

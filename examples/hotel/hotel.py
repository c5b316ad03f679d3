"""Twenty async tools over the REST API in server.py."""

import os

import httpx2

_client = httpx2.AsyncClient(
    base_url=f"http://127.0.0.1:{os.environ.get('HOTEL_PORT', '8321')}",
    limits=httpx2.Limits(max_connections=4),
    timeout=None,  # `env.timeout` sets the limit
    trust_env=False,
)


class Hotel:
    """The state lives on the server, so it is all private here, and `snapshot` fetches it."""

    def __init__(self, guests: dict[str, int]) -> None:
        self._guests = guests
        self._hotel = None

    async def find_room(self, guest: str) -> int:
        """Get a guest's room number."""
        return await self._send("GET", "guest-room", params={"guest": guest})

    async def get_bill(self, room: int) -> str:
        """Get the amount owed."""
        return await self._send("GET", f"rooms/{room}/bill")

    async def check_in(self, room: int) -> str:
        """Check a guest in."""
        return await self._order(room, "check-in")

    async def check_out(self, room: int) -> str:
        """Check a guest out."""
        return await self._order(room, "check-out")

    async def clean_room(self, room: int) -> str:
        """Have a room cleaned."""
        return await self._order(room, "cleaning")

    async def send_towels(self, room: int, count: int) -> str:
        """Send up towels."""
        return await self._order(room, "towels", count=count)

    async def order_meal(self, room: int, dish: str) -> str:
        """Order from the kitchen."""
        return await self._order(room, "meal", dish=dish)

    async def set_alarm(self, room: int, hour: int) -> str:
        """Book a wake-up call."""
        return await self._order(room, "alarm", hour=hour)

    async def cancel_alarm(self, room: int) -> str:
        """Cancel a wake-up call."""
        return await self._send("DELETE", f"rooms/{room}/alarm")

    async def set_temperature(self, room: int, degrees: int) -> str:
        """Set the thermostat."""
        return await self._order(room, "temperature", degrees=degrees)

    async def extend_stay(self, room: int, nights: int) -> str:
        """Add nights to a stay."""
        return await self._order(room, "extension", nights=nights)

    async def call_taxi(self, room: int, place: str) -> str:
        """Order a taxi."""
        return await self._order(room, "taxi", place=place)

    async def book_spa(self, room: int) -> str:
        """Book a spa visit."""
        return await self._order(room, "spa")

    async def lock_door(self, room: int) -> str:
        """Lock the door."""
        return await self._order(room, "lock")

    async def replace_key(self, room: int) -> str:
        """Issue a new key."""
        return await self._order(room, "key")

    async def report_fault(self, room: int, item: str) -> str:
        """Report something broken."""
        return await self._order(room, "fault", item=item)

    async def collect_laundry(self, room: int) -> str:
        """Pick up laundry."""
        return await self._order(room, "laundry")

    async def give_discount(self, room: int, percent: int) -> str:
        """Reduce the bill."""
        return await self._order(room, "discount", percent=percent)

    async def upgrade_room(self, room: int) -> str:
        """Move a guest to a suite."""
        return await self._order(room, "upgrade")

    async def reserve_parking(self, room: int) -> str:
        """Reserve a parking space."""
        return await self._order(room, "parking")

    async def snapshot(self) -> dict:
        """Every room. The agent never sees this tool."""
        return await self._send("GET", "rooms")

    async def _order(self, room, service, **details):
        return await self._send("PUT", f"rooms/{room}/{service}", json=details)

    async def _send(self, method, path, **options):
        self._hotel = self._hotel or (await _client.post("/hotels", json=self._guests)).json()
        response = await _client.request(method, f"/hotels/{self._hotel}/{path}", **options)
        if response.is_error:
            raise LookupError(response.json()["detail"])
        return response.json()

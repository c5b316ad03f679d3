"""A hotel's REST API, as a sandbox: each caller opens a hotel of its own. Run this first."""

import os
import secrets
from collections import OrderedDict
from typing import Any, Literal

import uvicorn
from fastapi import FastAPI, HTTPException

MOST_HOTELS = 10_000
Service = Literal[
    "check-in", "check-out", "cleaning", "towels", "meal", "alarm", "temperature", "extension",
    "taxi", "spa", "lock", "key", "fault", "laundry", "discount", "upgrade", "parking",
]  # fmt: skip

app = FastAPI(title="Hotel")
hotels: OrderedDict[str, dict[str, Any]] = OrderedDict()


def found(table: dict[str, Any], key: object, what: str) -> Any:
    if str(key) not in table:
        raise HTTPException(404, f"no such {what}")
    return table[str(key)]


def room_in(hotel: str, room: int) -> dict[str, Any]:
    return found(found(hotels, hotel, "hotel"), room, "room")


@app.post("/hotels")
async def open_hotel(guests: dict[str, int]) -> str:
    name = secrets.token_hex(8)
    hotels[name] = {str(room): {"guest": guest} for guest, room in guests.items()}
    if len(hotels) > MOST_HOTELS:
        hotels.popitem(last=False)
    return name


@app.get("/hotels/{hotel}/rooms")
async def list_rooms(hotel: str) -> dict[str, Any]:
    return found(hotels, hotel, "hotel")


@app.get("/hotels/{hotel}/guest-room")
async def find_room(hotel: str, guest: str) -> int:
    rooms = found(hotels, hotel, "hotel")
    return found({room["guest"]: int(number) for number, room in rooms.items()}, guest, "guest")


@app.get("/hotels/{hotel}/rooms/{room}/bill")
async def get_bill(hotel: str, room: int) -> str:
    return f"{room + 40 * len(room_in(hotel, room))} euros"


@app.put("/hotels/{hotel}/rooms/{room}/{service}")
async def order(hotel: str, room: int, service: Service, details: dict[str, Any]) -> str:
    room_in(hotel, room)[service] = details
    return f"{service} done"


@app.delete("/hotels/{hotel}/rooms/{room}/{service}")
async def cancel(hotel: str, room: int, service: Service) -> str:
    room_in(hotel, room)[service] = None
    return f"{service} cancelled"


if __name__ == "__main__":
    port = int(os.environ.get("HOTEL_PORT", "8321"))
    uvicorn.run(app, host="127.0.0.1", port=port, log_level="warning", timeout_keep_alive=600)

"""The toolbox of `all-small`: the front desk of a clinic for pets."""

from typing import Any, Literal

Slot = Literal["morning", "afternoon", "evening"]


class Clinic:
    """Pets by number. No two have the same name."""

    def __init__(self, pets: dict[str, dict[str, Any]]) -> None:
        self.pets = pets

    def find_pet(self, name: str) -> int:
        """Get a pet's id."""
        for number, pet in self.pets.items():
            if pet["name"] == name:
                return int(number)
        raise LookupError("no such name")

    def book_visit(self, pet_id: int, slot: Slot) -> str:
        """Book tomorrow's visit."""
        return self._change(pet_id, "booked", visit=slot)

    def cancel_visit(self, pet_id: int) -> str:
        """Cancel its visit."""
        return self._change(pet_id, "cancelled", visit=None)

    def record_weight(self, pet_id: int, kilos: int) -> str:
        """Note its weight."""
        return self._change(pet_id, "recorded", kilos=kilos)

    def order_food(self, pet_id: int, bags: int) -> str:
        """Order its food."""
        return self._change(pet_id, "ordered", bags=bags)

    def change_owner(self, pet_id: int, owner: str) -> str:
        """Register a new owner."""
        return self._change(pet_id, "changed", owner=owner)

    def discharge_pet(self, pet_id: int) -> str:
        """Send it home."""
        return self._change(pet_id, "discharged", discharged=True)

    def _change(self, pet_id: int, confirmation: str, **fields: object) -> str:
        if str(pet_id) not in self.pets:
            raise LookupError("no such pet")
        self.pets[str(pet_id)] |= fields
        return confirmation

"""The base of every setting and of everything stored as JSON."""

from pydantic import BaseModel, ConfigDict


class Record(BaseModel):
    """Immutable and validated. Unknown keys, NaN and infinity are refused."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        coerce_numbers_to_str=True,  # `-S data.target=2020` arrives as a number
        defer_build=True,  # a stage pays only for the records that it uses
    )

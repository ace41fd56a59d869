"""The fields of each chunk that we write, in their stored order. `Form.build_fields` builds one.

Opening a file picks the same fields with `struct`, which is many times as fast, and never loads this module.
"""

from construct import Array, Bytes, FormatField, PrefixedArray, Struct


def fields_in(order: str, size_bytes: int) -> dict[str, Struct]:
    """The tables for a form with this byte order and this width of its sizes."""
    int16, uint16, uint32, uint64 = (FormatField(order, code) for code in "hHLQ")
    return {
        # Every codec but integer PCM goes on with the length of an extension, and the extension.
        "fmt ": Struct(
            "tag" / uint16,
            "num_channels" / uint16,
            "sample_rate" / uint32,
            "bytes_per_second" / uint32,
            "block_align" / uint16,
            "stored_bits" / uint16,
        ),
        "extensible": Struct(
            "valid_bits" / uint16,
            "channel_mask" / uint32,
            "tag" / uint16,
            "guid_tail" / Bytes(14),
        ),
        "ima_adpcm": Struct("block_samples" / uint16),
        "ms_adpcm": Struct(
            "block_samples" / uint16,
            "predictors" / PrefixedArray(uint16, Array(2, int16)),
        ),
        "fact": Struct("num_samples" / (uint64 if size_bytes == 8 else uint32)),
        "ds64": Struct(
            "riff_bytes" / uint64,
            "data_bytes" / uint64,
            "num_samples" / uint64,
            "num_entries" / uint32,
        ),
        # One follows for each other chunk whose size needs 64 bits.
        "ds64 entry": Struct("id" / Bytes(4), "size" / uint64),
        # The time reference counts audio samples since midnight. Later fields depend on the version.
        "bext": Struct(
            "description" / Bytes(256),
            "originator" / Bytes(32),
            "originator_reference" / Bytes(32),
            "date" / Bytes(10),
            "time" / Bytes(8),
            "time_reference_low" / uint32,
            "time_reference_high" / uint32,
        ),
    }

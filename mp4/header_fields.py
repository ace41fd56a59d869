"""The fields of each header that we write, in their stored order. `boxes.build_fields` builds one.

Opening a file picks the same fields with `struct`, which is many times as fast, and never loads this module.
"""

from construct import (
    Array,
    Bytes,
    Const,
    Default,
    IfThenElse,
    Int8ub,
    Int16sb,
    Int16ub,
    Int24ub,
    Int32sb,
    Int32ub,
    Int64sb,
    Int64ub,
    Padding,
    PrefixedArray,
    Struct,
    this,
)

_ONE = 1 << 16  # In 16.16 fixed point.
_FULL_BOX = ("version" / Default(Int8ub, 0), "flags" / Default(Int24ub, 0))
_TIME = IfThenElse(this._root.version == 1, Int64ub, Int32ub)
_DATED_BOX = (*_FULL_BOX, "created" / Default(_TIME, 0), "modified" / Default(_TIME, 0))
_MATRIX = Default(Array(9, Int32sb), [_ONE, 0, 0, 0, _ONE, 0, 0, 0, 1 << 30])
_SAMPLE_ENTRY = (Padding(6), "data_reference" / Default(Int16ub, 1))

FIELDS = {
    "mvhd": Struct(
        *_DATED_BOX,
        "timescale" / Int32ub,
        "duration" / _TIME,
        "rate" / Default(Int32ub, _ONE),
        "volume" / Default(Int16ub, 256),
        "reserved" / Default(Bytes(10), bytes(10)),
        "matrix" / _MATRIX,
        "quicktime_times" / Default(Bytes(24), bytes(24)),
        "next_track_id" / Int32ub,
    ),
    # A rewrite carries the rest of these two over as it is, however long. A new track's is built below.
    "tkhd": Struct(
        *_DATED_BOX,
        "track_id" / Int32ub,
        Padding(4),
        "duration" / _TIME,
    ),
    "mdhd": Struct(
        *_DATED_BOX,
        "timescale" / Int32ub,
        "duration" / _TIME,
    ),
    "rest of tkhd": Struct(
        Padding(8),
        "layer" / Default(Int16sb, 0),
        "alternate_group" / Default(Int16sb, 0),
        "volume" / Int16ub,
        Padding(2),
        "matrix" / _MATRIX,
        "width" / Int32ub,
        "height" / Int32ub,
    ),
    "rest of mdhd": Struct(
        "language" / Default(Int16ub, 0x55C4),  # "und", in three letters of five bits.
        "quality" / Default(Int16ub, 0),
    ),
    "elst": Struct(
        *_FULL_BOX,
        "edits"
        / PrefixedArray(
            Int32ub,
            Struct(
                "duration" / _TIME,
                "start_ticks" / IfThenElse(this._root.version == 1, Int64sb, Int32sb),
                "rate" / Int32sb,
            ),
        ),
    ),
    "video entry": Struct(
        *_SAMPLE_ENTRY,
        Padding(16),
        "width" / Int16ub,
        "height" / Int16ub,
        "horizontal_dpi" / Const(72 * _ONE, Int32ub),
        "vertical_dpi" / Const(72 * _ONE, Int32ub),
        Padding(4),
        "frames_per_sample" / Const(1, Int16ub),
        "compressor_name" / Default(Bytes(32), bytes(32)),
        "depth" / Default(Int16ub, 24),
        "palette" / Default(Int16sb, -1),
    ),
    "audio entry": Struct(
        *_SAMPLE_ENTRY,
        "version" / Int16ub,
        Padding(6),
        "num_channels" / Int16ub,
        "bits_per_sample" / Default(Int16ub, 16),
        Padding(4),
        "sample_rate" / Int16ub,
        "sample_rate_fraction" / Default(Int16ub, 0),
    ),
    "mehd": Struct(*_FULL_BOX, "duration" / _TIME),
    "trex": Struct(
        *_FULL_BOX,
        "track_id" / Int32ub,
        "description" / Default(Int32ub, 1),
        "sample_duration" / Default(Int32ub, 0),
        "sample_size" / Default(Int32ub, 0),
        "sample_flags" / Default(Int32ub, 0),
    ),
    # A column of references follows.
    "sidx": Struct(
        *_FULL_BOX,
        "track_id" / Int32ub,
        "timescale" / Int32ub,
        "earliest_ticks" / _TIME,
        "first_offset" / Default(_TIME, 0),
        Padding(2),
        "num_references" / Int16ub,
    ),
    # Every fragment has these. They are tables of plain numbers, which build fastest.
    "mfhd": Struct("version_and_flags" / Int32ub, "fragment_number" / Int32ub),
    "tfhd": Struct(
        "version_and_flags" / Int32ub,
        "track_id" / Int32ub,
        # The flags say which of these are there. We write them all.
        "description" / Int32ub,
        "sample_duration" / Int32ub,
        "sample_size" / Int32ub,
        "sample_flags" / Int32ub,
    ),
    "tfdt": Struct("version_and_flags" / Int32ub, "start_ticks" / Int64ub),  # As in version 1.
    # What the flags announce follows: the data's offset, the first sample's flags, and columns.
    "trun": Struct("version_and_flags" / Int32ub, "num_samples" / Int32ub),
}

"""The stated limits of reading. Each lies well above real data, and past one comes a quick refusal."""

LINE_BYTES = 4 << 20
NOTE_CHARACTERS = 1_000_000
NAME_CHARACTERS = 2_000  # an id, code, test, drug or term
COLUMNS = 20_000
DISTINCT_CODES = 1_000_000  # in one table
MAPPING_BYTES = 1 << 20
ARCHIVE_MEMBERS = 1_000_000
# A zip, tar, gzip or workbook may unpack to this many times its size, or to FREE_BYTES if that is more.
EXPANSION = 200
FREE_BYTES = 64 << 20

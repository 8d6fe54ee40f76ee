"""The sizes past which input is refused. docs/inputs.md lists them for users."""

PIXELS = 150_000_000
STORED_PIXELS = 8 * PIXELS  # Readers have no --max-pixels, so theirs lies well above.
SIDE = 1 << 24
DECODING_BYTES = 1_600_000_000  # At `PIXELS`. It grows with --max-pixels.
JPEG_SCANS = 50
FILE_MB = 1024
WORKBOOK_ROWS = 1 << 20
MANIFEST_ROW_CHARACTERS = 1 << 20
INFLATED_BYTES = 4 << 30
RECORD_BYTES = (2 << 30) - 1
SPLITS = 1000
ONE_HOT_CLASSES = 1_000_000
INT64 = range(-(1 << 63), 1 << 63)
FLOAT32 = 3.4028234e38
INFLATION = 100
DEFLATED_DICOM_MB = 512  # pydicom inflates the whole file, and then copies its pixels.
TAR_HEADER_MB = 16
TAR_HEADERS_A_MEMBER = 8
TAR_NAME_CHARACTERS = 4096
PARQUET_TEXT_MB = 128  # In any 1,024 rows, beyond what the file's own size explains.
PARQUET_FILES_MB = 512  # Beyond `INFLATION` times the file's size.
DOWNLOAD_MB = 64
TILES = 10_000_000
FRAMES = 10_000_000
LISTED_PAST_LIMIT = 1000  # With more rows past --limit, they are only counted.

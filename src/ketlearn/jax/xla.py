"""The structures of XLA's foreign function interface, as far as they are read here.

They follow `xla/ffi/api/c_api.h` in jaxlib. Each field is named by its place among 64-bit words.
"""

VERSION = 0, 1  # of the interface; later ones only add to these structures
INVALID_ARGUMENT = 3

FRAME_EXTENSION, FRAME_API, FRAME_CONTEXT = 1, 2, 3
FRAME_OPERANDS, FRAME_RESULTS, FRAME_ATTRIBUTES = 9, 14, 20  # each points to an array of pointers
BUFFER_DATA = 3
SCALAR_VALUE = 1
EXTENSION_KIND, EXTENSION_METADATA = 1, 3
METADATA_KIND = 1  # the extension with which XLA asks for the version
METADATA_VERSION = 3  # two 32-bit numbers
API_CREATE_ERROR, API_DESTROY_ERROR, API_SCHEDULE = 6, 8, 17
ERROR_SIZE, SCHEDULE_SIZE = 28, 40  # the bytes of their arguments

#ifndef DOPPIO_WORKSPACE_IO_ZIP_SINK_H_
#define DOPPIO_WORKSPACE_IO_ZIP_SINK_H_

#include <zip.h>

#include <string>

namespace doppio::io {

// A new archive, which zip_close writes straight into the file. zip_open would
// fill a second temporary file beside it, and a killed process leave that.
zip_t* CreateArchiveIn(const std::string& temporary);

}  // namespace doppio::io

#endif  // DOPPIO_WORKSPACE_IO_ZIP_SINK_H_

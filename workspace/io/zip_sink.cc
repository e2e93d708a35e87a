#include "doppio/workspace/io/zip_sink.h"

#include <array>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <memory>
#include <utility>

#include "doppio/core/error.h"

namespace doppio::io {
namespace {

struct Sink {
  ~Sink() {
    if (file) std::fclose(file);
  }

  // Keeps the cause of a failure, for which libzip asks later.
  zip_int64_t Result(bool success, zip_int64_t value = 0) {
    if (!success) error = {ZIP_ER_WRITE, errno};
    return success ? value : -1;
  }

  FILE* file = nullptr;
  std::array<int, 2> error = {};
  std::array<char, 1 << 18> buffer;  // libzip writes 8 KiB at a time.
};

// To a reader the source is empty.
zip_int64_t Serve(void* state, void* data, zip_uint64_t length,
                  zip_source_cmd_t command) {
  Sink& sink = *static_cast<Sink*>(state);
  switch (command) {
    case ZIP_SOURCE_SUPPORTS:
      return ZIP_SOURCE_SUPPORTS_WRITABLE;
    case ZIP_SOURCE_STAT: {
      auto& status = *static_cast<zip_stat_t*>(data);
      zip_stat_init(&status);
      status.valid = ZIP_STAT_SIZE;
      status.size = 0;
      return sizeof(status);
    }
    case ZIP_SOURCE_WRITE:
      return sink.Result(std::fwrite(data, 1, length, sink.file) == length,
                         static_cast<zip_int64_t>(length));
    case ZIP_SOURCE_SEEK_WRITE: {
      const auto& to = *static_cast<zip_source_args_seek_t*>(data);
      return sink.Result(fseeko(sink.file, to.offset, to.whence) == 0);
    }
    case ZIP_SOURCE_TELL_WRITE:
      return ftello(sink.file);
    case ZIP_SOURCE_COMMIT_WRITE:
      return sink.Result(std::fclose(std::exchange(sink.file, nullptr)) == 0);
    case ZIP_SOURCE_ERROR:
      std::memcpy(data, sink.error.data(), sizeof(sink.error));
      return sizeof(sink.error);
    case ZIP_SOURCE_FREE:
      delete &sink;
      return 0;
    default:
      return 0;
  }
}

}  // namespace

zip_t* CreateArchiveIn(const std::string& temporary) {
  std::unique_ptr<Sink> sink(new Sink);
  sink->file = std::fopen(temporary.c_str(), "wbe");
  DOPPIO_ENFORCE(sink->file, ErrorCode::kFile, "cannot write the file: {}",
                 std::strerror(errno));
  std::setvbuf(sink->file, sink->buffer.data(), _IOFBF, sink->buffer.size());
  zip_source_t* source = zip_source_function_create(Serve, sink.get(), nullptr);
  DOPPIO_ENFORCE(source, "out of memory");
  static_cast<void>(sink.release());  // The source has it.
  zip_t* archive = zip_open_from_source(source, ZIP_TRUNCATE, nullptr);
  if (!archive) zip_source_free(source);
  DOPPIO_ENFORCE(archive, "cannot start an archive");
  return archive;
}

}  // namespace doppio::io

// two_plugins local|global PLUGIN...: loads, calls and closes each plugin.

#include <dlfcn.h>

#include <cstdio>
#include <string_view>

int main(int argc, char** argv) {
  const int scope = argv[1] == std::string_view("global") ? RTLD_GLOBAL : 0;
  for (int i = 2; i < argc; ++i) {
    void* plugin = dlopen(argv[i], RTLD_NOW | scope);
    if (!plugin) {
      std::puts(dlerror());
      return 1;
    }
    const auto call =
        reinterpret_cast<int (*)(int)>(dlsym(plugin, "LargestEigenvalue"));
    if (call(100) != 100) return 1;
    dlclose(plugin);
  }
}

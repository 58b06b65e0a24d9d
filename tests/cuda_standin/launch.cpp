// Modules and launches, within CUDA's limits on a grid.
#include <map>

#include "kernels.hpp"

namespace {

struct Function {
    const std::string* source;
    Kernel* run;
};

const std::map<std::string, Kernel*> KERNELS = {
    {"copy", kernel::copy},
    {"add_up", kernel::add_up},
    {"screen", kernel::screen},
    {"finish", kernel::finish},
    {"side_by_side", kernel::side_by_side},
    {"column_sums", kernel::column_sums},
    {"column_bounds", kernel::column_bounds},
    {"quadratic", kernel::quadratic},
    {"expand", kernel::expand},
    {"product", kernel::product},
    {"reduce", kernel::reduce},
    {"eigenvalues", kernel::eigenvalues},
    {"eigenvectors", kernel::eigenvectors},
};

using Module = std::map<std::string, Function>;

}  // namespace

std::string Launch::macro(const std::string& name) const {
    const std::string definition = "#define " + name + " ";
    const std::size_t found = source.find(definition);
    require(found != std::string::npos, "macro");
    const std::size_t first = found + definition.size();
    return source.substr(first, source.find('\n', first) - first);
}

EXPORT int cuModuleLoadData(void** out, const char* image) {
    const auto* source = new std::string(image);
    auto* module = new Module;
    for (const auto& [name, run] : KERNELS)
        if (source->find(" " + name + "(") != std::string::npos) (*module)[name] = {source, run};
    *out = module;
    return SUCCESS;
}

EXPORT int cuModuleGetFunction(void** out, void* handle, const char* name) {
    constexpr int NOT_FOUND = 500;
    Module& module = *static_cast<Module*>(handle);
    const auto found = module.find(name);
    if (found == module.end()) return NOT_FOUND;
    *out = &found->second;
    return SUCCESS;
}

EXPORT int cuFuncSetAttribute() { return SUCCESS; }

EXPORT int cuLaunchKernel(void* handle, unsigned blocks_x, unsigned blocks_y, unsigned, unsigned threads_x,
                          unsigned threads_y, unsigned, unsigned shared_bytes, void* stream,
                          void** arguments) {
    const u64 threads = u64{threads_x} * threads_y;
    const unsigned max_shared_bytes = (architecture() == 90 ? 227 : 48) << 10;
    if (blocks_x < 1 || blocks_x > INT32_MAX || blocks_y < 1 || blocks_y > 65'535) return INVALID_VALUE;
    if (threads < 1 || threads > 1024 || shared_bytes > max_shared_bytes) return INVALID_VALUE;
    catch_up(stream);
    const Function& function = *static_cast<Function*>(handle);
    Launch launch{*function.source, blocks_x, blocks_y, arguments};
    function.run(launch);
    return SUCCESS;
}

EXPORT decltype(cuLaunchKernel) cuLaunchCooperativeKernel __attribute__((alias("cuLaunchKernel")));

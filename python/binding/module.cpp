// The extension module `ingot._core`. Its types and documentation are in `_core.pyi`.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>

#include <algorithm>

#include "python/binding/error.h"
#include "python/binding/model.h"

namespace ingot::python {
namespace {

using namespace nb::literals;

using Text = std::optional<std::string>;

const char* c_string(const Text& text) { return text ? text->c_str() : nullptr; }

/// Numbered as `ingot_backend`.
constexpr const char* backend_names[] = {nullptr, "cpu", "cuda", "opencl"};

ingot_backend backend_named(const Text& name) {
  if (!name) return INGOT_BACKEND_ANY;
  for (const ingot_backend each : {INGOT_BACKEND_CPU, INGOT_BACKEND_CUDA, INGOT_BACKEND_OPENCL}) {
    if (*name == backend_names[each]) return each;
  }
  fail("there is no back end '{}'; there are 'cpu', 'cuda' and 'opencl'", *name);
}

/// As Python's own functions do, this refuses a path with a null character.
nb::bytes encoded_path(nb::handle path) {
  PyObject* bytes = nullptr;
  if (PyUnicode_FSConverter(path.ptr(), static_cast<void*>(&bytes)) == 0) throw nb::python_error();
  return nb::steal<nb::bytes>(bytes);
}

Model* load(nb::handle path, const Text& backend, const Text& target, const Text& device,
            uint32_t threads, uint64_t seed, const std::optional<nb::bytes>& public_key,
            nb::handle cache_folder, bool skip_checksums) {
  if (public_key && public_key->size() != 32) fail("an Ed25519 public key has 32 bytes");
  const nb::bytes cache = cache_folder.is_none() ? nb::bytes("") : encoded_path(cache_folder);
  const ingot_options options{.flags = skip_checksums ? uint32_t{INGOT_SKIP_CHECKSUMS} : 0,
                              .backend = backend_named(backend),
                              .target = c_string(target),
                              .device = c_string(device),
                              .verify = public_key ? ingot_ed25519_verify : nullptr,
                              .decompress = ingot_zstd_decompress,
                              .user = public_key ? const_cast<void*>(public_key->data()) : nullptr,
                              .cache_folder = cache.size() > 0 ? cache.c_str() : nullptr};
  return new Model(std::make_shared<LoadedBundle>(encoded_path(path).c_str(), options), threads,
                   seed);
}

nb::object record(const char* type) { return nb::module_::import_("ingot._records").attr(type); }

nb::dict describe(const std::vector<Port>& ports) {
  nb::dict described;
  for (const Port& port : ports) {
    if (port.is_count) continue;
    nb::list shape;
    nb::list variable_axes;
    for (uint32_t axis = 0; axis < port.info.rank; ++axis) {
      shape.append(port.info.shape[axis]);
      if ((port.info.variable >> axis & 1) != 0 || std::ranges::count(port.counted_axes, axis) > 0)
        variable_axes.append(axis);
    }
    described[port.name] =
        record("TensorInfo")(port.dtype, nb::tuple(shape), nb::tuple(variable_axes),
                             port.info.scale, port.info.zero_point);
  }
  return described;
}

nb::dict describe(const std::vector<Entry>& entries) {
  nb::dict described;
  for (const Entry& entry : entries)
    described[entry.name] = record("EntryInfo")(describe(entry.inputs), describe(entry.outputs));
  return described;
}

/// A message may be cut short within a character, or quote a name that is not UTF-8.
template <class Exception>
nb::handle add_exception(nb::module_& module, const char* name, nb::handle base) {
  PyObject* type = PyErr_NewException(fmt::format("ingot.{}", name).c_str(), base.ptr(), nullptr);
  if (type == nullptr) throw nb::python_error();
  module.attr(name) = nb::handle(type);
  const auto translate = [](const std::exception_ptr& thrown, void* payload) {
    try {
      std::rethrow_exception(thrown);
    } catch (const Exception& error) {
      PyErr_SetObject(static_cast<PyObject*>(payload), decoded(error.what()).ptr());
    }
  };
  nb::register_exception_translator(translate, type);
  return type;
}

void add_model(nb::module_& module) {
  const auto new_context = [](const Model& self, uint32_t threads, uint64_t seed) {
    return new Model(self.bundle(), threads, seed);
  };
  nb::class_<Model>(module, "Model")
      .def("run", &Model::run, "inputs"_a, nb::kw_only(), "entry"_a = nb::none(),
           "dims"_a = nb::none(), "out"_a = nb::none())
      .def("new_context", new_context, nb::kw_only(), "threads"_a = 0, "seed"_a = 0)
      .def("reset_state", &Model::reset_state)
      .def("save_state", &Model::save_state)
      .def("restore_state", &Model::restore_state, "state"_a)
      .def_prop_ro("threads", &Model::threads)
      .def_prop_ro("backend", [](const Model& self) { return backend_names[self.model().backend]; })
      .def_prop_ro("target", [](const Model& self) { return decoded(self.model().target); })
      .def_prop_ro("device", [](const Model& self) { return decoded(self.model().device); })
      .def_prop_ro("skipped", [](const Model& self) { return decoded(self.model().skipped); })
      .def_prop_ro("entries", [](const Model& self) { return describe(self.entries()); })
      .def_prop_ro("inputs", [](const Model& self) { return describe(self.entries()[0].inputs); })
      .def_prop_ro("outputs", [](const Model& self) { return describe(self.entries()[0].outputs); })
      .def_prop_ro("states",
                   [](const Model& self) {
                     return describe(read_ports(self.model().bundle, 0, INGOT_STATE));
                   })
      .def_prop_ro("dims", [](const Model& self) { return read_dimensions(self.model().bundle); })
      .def_prop_ro("metadata",
                   [](const Model& self) { return read_metadata(self.model().bundle); });
}

void add_all(nb::module_& module) {
  nb::set_leak_warnings(false);  // a daemon thread may well hold a model to the end
  module.attr("__version__") = INGOT_VERSION;
  add_exception<RangeError>(module, "RangeError",
                            add_exception<Error>(module, "Error", PyExc_RuntimeError));
  add_model(module);
  module.def("load", &load, "path"_a, nb::kw_only(), "backend"_a = nb::none(),
             "target"_a = nb::none(), "device"_a = nb::none(), "threads"_a = 0, "seed"_a = 0,
             "public_key"_a = nb::none(), "cache_folder"_a = nb::none(),
             "skip_checksums"_a = false);
}

}  // namespace
}  // namespace ingot::python

NB_MODULE(_core, module) { ingot::python::add_all(module); }

// NumPy arrays as the bindings take and return them.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <memory>
#include <utility>

#include "tape.hpp"

namespace bayesmix {

namespace nb = nanobind;

template <class T, std::size_t n_axes>
using Array = nb::ndarray<const T, nb::ndim<n_axes>, nb::c_contig, nb::device::cpu>;

template <class T>
using Result = nb::ndarray<nb::numpy, T>;

// Every read of an array goes through here, since NumPy lets one start at any byte.
auto view(const auto& array) {
    const auto address = reinterpret_cast<std::uintptr_t>(array.data());
    require(array.size() == 0 || address % sizeof(*array.data()) == 0, "an array is misaligned");
    return std::span(array.data(), array.size());
}

inline Ids copy(const Array<Id, 1>& array) {
    const auto ids = view(array);
    return Ids(ids.begin(), ids.end());
}

// An array whose memory is NumPy's own, which reuses large blocks and refuses absurd sizes.
template <class T>
Result<T> allocate(const std::vector<std::size_t>& shape) {
    const char* const dtype = std::is_same_v<T, double> ? "float64" : "uint32";
    return nb::cast<Result<T>>(nb::module_::import_("numpy").attr("empty")(shape, dtype));
}

void bind_graph(nb::module_& module);

}  // namespace bayesmix

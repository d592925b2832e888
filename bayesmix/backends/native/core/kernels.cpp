#include "kernels.hpp"

#include "random.hpp"
#include "vector_math.hpp"

namespace bayesmix {
namespace {

constexpr int n_vectors = tile_rows / lanes;

const double* locate(Operand operand, const Tile& tile) {
    const double* banks[] = {tile.registers, tile.features, tile.uniforms, tile.state};
    return banks[static_cast<int>(operand.bank)] + operand.offset;
}

// The vectors of an operand. A uniform repeats its only one.
struct Column {
    const double* start;
    std::size_t stride;

    Column(Operand operand, const Tile& tile)
        : start(locate(operand, tile)), stride(operand.bank == Bank::Uniform ? 0 : lanes) {}
    Vector operator[](int v) const { return load(start + v * stride); }
};

void elementwise(Op op, const Operand* places, const Tile& tile) {
    double* const result = tile.registers + places[0].offset;
    const Column a(places[1], tile), b(places[2], tile), c(places[3], tile);
    const auto fill = [&](auto at) {
        for (int v = 0; v < n_vectors; ++v) store(result + v * lanes, at(v));
    };
    const auto lane_by_lane = [&](int v) {
        Vector value{};
        for (int lane = 0; lane < lanes; ++lane) value[lane] = apply(op, a[v][lane], b[v][lane], 0);
        return value;
    };
    const auto where_positive = [&](auto function) {
        fill([&](int v) {
            const bool plain = total(a[v] > 0 ? (a[v] < infinity ? Vector{} : all(1)) : all(1)) == 0;
            return plain ? function(a[v], [](Vector x) { return log(x); }) : lane_by_lane(v);
        });
    };
    switch (op) {
        case Op::Add: return fill([&](int v) { return a[v] + b[v]; });
        case Op::Subtract: return fill([&](int v) { return a[v] - b[v]; });
        case Op::Multiply: return fill([&](int v) { return a[v] * b[v]; });
        case Op::Divide: return fill([&](int v) { return a[v] / b[v]; });
        case Op::Maximum: return fill([&](int v) { return a[v] != a[v] ? a[v] : a[v] > b[v] ? a[v] : b[v]; });
        case Op::Minimum: return fill([&](int v) { return a[v] != a[v] ? a[v] : a[v] < b[v] ? a[v] : b[v]; });
        case Op::Less: return fill([&](int v) { return a[v] < b[v] ? all(1) : Vector{}; });
        case Op::LessEqual: return fill([&](int v) { return a[v] <= b[v] ? all(1) : Vector{}; });
        case Op::Equal: return fill([&](int v) { return a[v] == b[v] ? all(1) : Vector{}; });
        case Op::Select: return fill([&](int v) { return a[v] != 0 ? b[v] : c[v]; });
        case Op::Absolute: return fill([&](int v) { return abs(a[v]); });
        case Op::Sqrt: return fill([&](int v) { return sqrt(a[v]); });
        case Op::Exp: return fill([&](int v) { return exp(a[v]); });
        case Op::Expm1: return fill([&](int v) { return expm1(a[v]); });
        case Op::Erfc: return fill([&](int v) { return erfc(a[v]); });
        case Op::Erfcx: return fill([&](int v) { return erfcx(a[v]); });
        case Op::Log: return fill([&](int v) { return log(a[v]); });
        case Op::Log1p: return fill([&](int v) { return log1p(a[v]); });
        case Op::Logistic: return fill([&](int v) { return 1 / (1 + exp(-a[v])); });
        case Op::Hash: return fill([&](int v) { return to_uniform<Vector>(hash(Bits(a[v]), Bits(b[v]))); });
        case Op::LogGamma: return where_positive([](Vector x, auto log) { return positive_log_gamma(x, log); });
        case Op::Digamma: return where_positive([](Vector x, auto log) { return positive_digamma(x, log); });
        case Op::TileSum: {
            Vector sum{};
            for (int v = 0; v < n_vectors; ++v) sum += a[v];
            return fill([&](int) { return all(total(sum)); });
        }
        default: return fill(lane_by_lane);
    }
}

void dot(const Operand* places, std::size_t n_terms, const Tile& tile) {
    constexpr int width = 8;
    for (int first = 0; first < n_vectors; first += width) {
        Vector sums[width] = {};
        for (std::size_t j = 1; j <= n_terms; ++j) {
            const Column a(places[j], tile), b(places[n_terms + j], tile);
            for (int v = 0; v < width; ++v) sums[v] += a[first + v] * b[first + v];
        }
        for (int v = 0; v < width; ++v) store(tile.registers + places[0].offset + (first + v) * lanes, sums[v]);
    }
}

// A stretch of the terms of a product or an outer product, from number `first` on among `n_terms`.
struct Terms {
    static constexpr std::size_t most = 40;  // which stay in the nearest cache while every block of results reads them
    const double* columns[most];
    std::size_t first, count, n_terms;
};

// A block of a product, sized so that its sums stay in the processor's registers.
template <int height>
void product(const Operand* results, const Terms& terms, const double* matrix, const Tile& tile) {
    constexpr int width = (height > 3 ? 2 : 4) * n_registers / 16;
    for (int row = 0; row < tile_rows; row += width * lanes) {
        const auto result = [&](int i, int v) { return tile.registers + results[i].offset + row + v * lanes; };
        Vector sums[height][width];
        for (int i = 0; i < height; ++i)
            for (int v = 0; v < width; ++v) sums[i][v] = terms.first ? load(result(i, v)) : Vector{};
        for (std::size_t j = 0; j < terms.count; ++j) {
            for (int v = 0; v < width; ++v) {
                const Vector values = load(terms.columns[j] + row + v * lanes);
                for (int i = 0; i < height; ++i) sums[i][v] += matrix[i * terms.n_terms + j] * values;
            }
        }
        for (int i = 0; i < height; ++i)
            for (int v = 0; v < width; ++v) store(result(i, v), sums[i][v]);
    }
}

template <int height, int width>
void outer_block(const Operand* left, const double* const* b, std::size_t n_terms, double* totals, const Tile& tile) {
    const double* a[height];
    Vector sums[height][width];
    for (int i = 0; i < height; ++i) a[i] = locate(left[i], tile);
    for (int i = 0; i < height; ++i)
        for (int j = 0; j < width; ++j) sums[i][j] = load(totals + (i * n_terms + j) * lanes);
#pragma GCC unroll 1
    for (int row = 0; row < tile_rows; row += lanes)
        for (int i = 0; i < height; ++i)
            for (int j = 0; j < width; ++j) sums[i][j] += load(a[i] + row) * load(b[j] + row);
    for (int i = 0; i < height; ++i)
        for (int j = 0; j < width; ++j) store(totals + (i * n_terms + j) * lanes, sums[i][j]);
}

template <int height>
void outer(const Operand* left, const Terms& terms, double* totals, const Tile& tile) {
    constexpr int width = n_registers == 32 || height < 4 ? 4 : 2;
    std::size_t j = 0;
    for (; j + width <= terms.count; j += width)
        outer_block<height, width>(left, terms.columns + j, terms.n_terms, totals + j * lanes, tile);
    for (; j < terms.count; ++j)
        outer_block<height, 1>(left, terms.columns + j, terms.n_terms, totals + j * lanes, tile);
}

// Takes the results of a product or an outer product from number `first` on, in blocks as high as possible.
template <int height = 5>
void blocked(const RowInstruction& step, const Operand* places, const Terms& terms, const Tile& tile,
             std::size_t first = 0) {
    for (; first + height <= step.n_results; first += height) {
        const std::size_t start = step.start + first * step.n_terms + terms.first;
        if (step.form == Form::Product)
            product<height>(places + first, terms, tile.coefficients + start, tile);
        else
            outer<height>(places + first, terms, tile.sums + start * lanes, tile);
    }
    if constexpr (height > 1) blocked<height - 1>(step, places, terms, tile, first);
}

void in_stretches(const RowInstruction& step, const Operand* places, const Tile& tile) {
    Terms terms;
    for (terms.first = 0, terms.n_terms = step.n_terms; terms.first < step.n_terms; terms.first += terms.count) {
        for (terms.count = 0; terms.count < Terms::most && terms.first + terms.count < step.n_terms; ++terms.count)
            terms.columns[terms.count] = locate(places[step.n_results + terms.first + terms.count], tile);
        blocked(step, places, terms, tile);
    }
}

void run(const RowInstruction* instructions, std::size_t n, const Operand* operands, const Tile& tile) {
    for (const RowInstruction* step = instructions; step != instructions + n; ++step) {
        const Operand* const places = operands + step->places;
        if (step->form == Form::Elementwise)
            elementwise(step->op, places, tile);
        else if (step->form == Form::Dot)
            dot(places, step->n_terms, tile);
        else
            in_stretches(*step, places, tile);
    }
}

// Copies the table into the seeds, ruling out all but a row's label. A label that can't produce its row is ignored.
void pin(const Normalisation& job, const Tile& tile) {
    for (int v = 0; v < n_vectors; ++v) {
        const Vector label = load(job.label + v * lanes);
        Vector own = all(-infinity);
        for (std::size_t k = 0; k < job.n_components; ++k)
            own = label == static_cast<double>(k) ? Column(job.table[k], tile)[v] : own;
        for (std::size_t k = 0; k < job.n_components; ++k) {
            const Vector pinned = label == static_cast<double>(k) ? own : all(-infinity);
            store(tile.registers + job.seeds[k].offset + v * lanes,
                  own == -infinity ? Column(job.table[k], tile)[v] : pinned);
        }
    }
}

double normalise(const Normalisation& job, const Tile& tile) {
    if (job.label) pin(job, tile);
    const Operand* const table = job.label ? job.seeds : job.table;
    Vector largest[n_vectors], sum[n_vectors] = {};
    for (Vector& value : largest) value = all(-infinity);
    for (std::size_t k = 0; k < job.n_components; ++k) {
        const Column logs(table[k], tile);
        for (int v = 0; v < n_vectors; ++v) largest[v] = logs[v] > largest[v] ? logs[v] : largest[v];
    }
    for (std::size_t k = 0; k < job.n_components; ++k) {
        const Column logs(table[k], tile);
        double* const seed = tile.registers + job.seeds[k].offset;
        for (int v = 0; v < n_vectors; ++v) {
            const Vector odds = exp(logs[v] - largest[v]);
            sum[v] += odds;
            store(seed + v * lanes, odds);
        }
    }
    // Without weights, one logarithm of a product serves the whole tile.
    const bool by_row = job.weight || job.row_totals;
    Vector result{}, joint = all(1);
    for (int v = 0; v < n_vectors; ++v) {
        const Vector weight = job.weight ? load(job.weight + v * lanes) : all(1);
        const Vector own = by_row ? largest[v] + log(sum[v]) : largest[v];
        if (job.row_totals) store(job.row_totals + v * lanes, own);
        result += weight * own;
        joint *= sum[v];
        sum[v] = weight / sum[v];
    }
    for (std::size_t k = 0; k < job.n_components; ++k) {
        double* const seed = tile.registers + job.seeds[k].offset;
        for (int v = 0; v < n_vectors; ++v) store(seed + v * lanes, load(seed + v * lanes) * sum[v]);
    }
    return total(by_row ? result : result + log(joint));
}

void collect(double* sums, const std::uint32_t* slots, std::size_t n, double* values) {
    for (std::size_t i = 0; i < n; ++i) {
        values[slots[i]] = total(load(sums + i * lanes));
        store(sums + i * lanes, Vector{});
    }
}

double inner(const double* a, const double* b, std::size_t n) {
    constexpr int width = 4;
    Vector sums[width] = {};
    std::size_t i = 0;
    for (; i + width * lanes <= n; i += width * lanes)
        for (int v = 0; v < width; ++v) sums[v] += load(a + i + v * lanes) * load(b + i + v * lanes);
    for (; i + lanes <= n; i += lanes) sums[0] += load(a + i) * load(b + i);
    double sum = total((sums[0] + sums[1]) + (sums[2] + sums[3]));
    for (; i < n; ++i) sum += a[i] * b[i];
    return sum;
}

// Takes the columns from `first` on, as many vectors at a time as stay in the processor's registers.
template <int width = 8>
void combine_columns(const double* matrix, const double* weights, std::size_t n_rows, std::size_t n_columns,
                     double* result, std::size_t first) {
    for (; first < n_columns && n_columns >= width * lanes && (2 * (n_columns - first) > width * lanes || width == 1);
         first += width * lanes) {
        first = first + width * lanes > n_columns ? n_columns - width * lanes : first;  // the last block overlaps
        Vector sums[width] = {};
        for (std::size_t i = 0; i < n_rows; ++i)
            for (int v = 0; v < width; ++v) sums[v] += weights[i] * load(matrix + i * n_columns + first + v * lanes);
        for (int v = 0; v < width; ++v) store(result + first + v * lanes, sums[v]);
    }
    if constexpr (width > 1) combine_columns<width / 2>(matrix, weights, n_rows, n_columns, result, first);
}

void combine_rows(const double* matrix, const double* weights, std::size_t n_rows, std::size_t n_columns,
                  double* result) {
    if (n_columns >= lanes) return combine_columns(matrix, weights, n_rows, n_columns, result, 0);
    for (std::size_t j = 0; j < n_columns; ++j) {
        result[j] = 0;
        for (std::size_t i = 0; i < n_rows; ++i) result[j] += weights[i] * matrix[i * n_columns + j];
    }
}

}  // namespace

const Kernels KERNELS{INSTRUCTION_SET, lanes, run, normalise, collect, inner, combine_rows};

}  // namespace bayesmix

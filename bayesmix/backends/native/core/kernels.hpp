// The work on a tile of rows, which is compiled once for each instruction set.
//
// Only plain data crosses this interface. An inline function of the standard library, compiled there with
// wide vectors, could be the copy that the linker keeps for everyone.
#pragma once

#include <cstddef>

#include "ops.hpp"

namespace bayesmix {

constexpr int tile_rows = 64;
constexpr int max_lanes = 8;

// A uniform holds one vector of equal values, and the others one value for each row of the tile.
enum class Bank : std::uint32_t { Register, Feature, Uniform, State };

struct Operand {
    Bank bank;
    std::uint32_t offset;  // in doubles
};

enum class Form : std::uint8_t {
    Elementwise,  // results[0] = op(operands)
    Dot,          // results[0] = sum_j operands[j] * operands[n_terms + j]
    Product,      // results[i] = sum_j coefficients[start + i * n_terms + j] * operands[j]
    Outer,        // sums[start + i * n_terms + j] += results[i] * operands[j], where the results are only read
};

struct RowInstruction {
    Form form;
    Op op;
    std::uint32_t n_results, n_terms, start;
    std::uint32_t places;  // where its results, and then its operands, begin in the list of operands
};

struct Tile {
    double* registers;
    const double* features;
    const double* uniforms;
    double* state;
    const double* coefficients;
    double* sums;  // a vector for each
};

// The table of log joints becomes weighted responsibilities, in the registers `seeds`.
struct Normalisation {
    const Operand *table, *seeds;
    std::size_t n_components;
    const double* label;   // the one component that a row may take, or -1; null if no row has one
    const double* weight;  // null if every row counts once
    double* row_totals;    // each row's logsumexp, or null
};

struct Kernels {
    const char* name;
    int lanes;
    void (*run)(const RowInstruction* instructions, std::size_t n, const Operand* operands, const Tile&);
    double (*normalise)(const Normalisation&, const Tile&);  // returns the weighted sum of the rows' logsumexps
    // values[slots[i]] = the total of the vector sums[i], which is then 0 again
    void (*collect)(double* sums, const std::uint32_t* slots, std::size_t n, double* values);
    double (*inner)(const double* a, const double* b, std::size_t n);
    // result = sum_i weights[i] * matrix[i, :]
    void (*combine_rows)(const double* matrix, const double* weights, std::size_t n_rows, std::size_t n_columns,
                         double* result);
};

extern const Kernels baseline_kernels, avx2_kernels, avx512_kernels;

}  // namespace bayesmix

// A graph laid out as lists of instructions, one for each stage.
#pragma once

#include "graph.hpp"
#include "kernels.hpp"

namespace bayesmix {

// The nodes through which a tape meets its caller. All but `table`, `outputs` and `next_state` are inputs of the graph.
struct Ports {
    Ids inputs;          // Start
    Ids group_inputs;    // GroupStart
    Ids features;        // Forward
    Ids table;           // any values of a row
    Ids seeds;           // Backward: a row's weight times the softmax of its table; none, or one for each entry
    Ids log_likelihood;  // End: the weighted sum of the table's logsumexp over the rows; none, or one
    Ids outputs;         // Start or End
    Ids state;           // Forward: what a row carries from one pass to the next
    Ids next_state;      // what it carries on
};

// Reads and writes an array with one value for each node. A dot product reads `b` pairs of `terms`, from `a` on.
struct ScalarInstruction {
    Op op;
    Id result, a, b, c;
};

struct Tape {
    Tape(const Graph& source, const Ports& ports);

    Ports ports;
    std::vector<double> initial;  // the constants, in the array of values
    std::vector<ScalarInstruction> start, group_start, group_end, end;
    Ids terms;

    std::vector<RowInstruction> forward, backward;
    std::vector<Operand> operands, table, seeds, next_state;
    Ids uniforms, coefficients;     // the values that rows read, in the order of their banks
    Ids row_sums;                   // where each of the rows' sums goes
    Ids group_terms, group_sums;    // what each group adds, and where the totals go
    std::uint32_t n_registers = 1;  // the first holds ones
    std::size_t row_work = 0;       // multiplications for each row, roughly
};

}  // namespace bayesmix

// A graph laid out as lists of instructions, one for each stage.
#pragma once

#include "scalars.hpp"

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

// What is not of a row lies in one array of values. Its lists of such nodes, and those of its ports, hold their slots.
struct Tape {
    Tape(const Graph& source, const Ports& ports);

    Ports ports;
    std::vector<double> given_values;  // the first slots: constants, and room for inputs and sums
    Id n_values = 0;
    Scalars start, group_start, group_end, end;

    std::vector<RowInstruction> forward, backward;
    std::vector<Operand> operands, table, seeds, next_state;
    Ids uniforms, coefficients;     // the values that rows read, in the order of their banks
    Ids row_sums;                   // where each of the rows' sums goes
    Ids group_terms, group_sums;    // what each group adds, and where the totals go
    std::uint32_t n_registers = 1;  // the first holds ones
    std::size_t row_work = 0;       // multiplications for each row, roughly
};

}  // namespace bayesmix

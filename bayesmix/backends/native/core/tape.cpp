#include "tape.hpp"

#include <algorithm>
#include <utility>

namespace bayesmix {
namespace {

constexpr Id none = ~Id{0};
constexpr Id max_columns = 1 << 24;    // so that offsets fit in 32 bits
constexpr std::size_t max_unread = 6;  // entries of a dense product for each that is read

// The nodes that the values of the table and the outputs depend on.
std::vector<bool> needed(const Graph& graph, const Ports& ports) {
    std::vector<bool> live(graph.size());
    for (const Ids* roots : {&ports.table, &ports.outputs, &ports.next_state})
        for (Id id : *roots) live.at(id) = true;
    for (Id id = graph.size(); id-- > 0;) {
        if (!live[id]) continue;
        if (graph[id].op == Op::Override)
            live[graph[id].args[0]] = true;
        else
            graph.for_operands(id, [&](Id operand) { live[operand] = true; });
    }
    return live;
}

// Builds what is needed of `source` again without its overrides, which hid constants and repeats from simplification.
Ports rebuild(const Graph& source, const Ports& ports, Graph& graph) {
    Ids renamed(source.size(), none);
    const auto declare = [&](const Ids& ids, Stage stage) {
        for (Id id : ids) {
            require(source[id].op == Op::Input && source[id].stage == stage, "a port needs inputs of its own stage");
            require(renamed[id] == none, "an input is declared twice");
            renamed[id] = graph.input(stage);
        }
    };
    const auto rename = [&](Ids ids) {
        for (Id& id : ids) id = renamed[id];
        return ids;
    };
    declare(ports.inputs, Stage::Start);
    declare(ports.group_inputs, Stage::GroupStart);
    declare(ports.features, Stage::Forward);
    declare(ports.state, Stage::Forward);
    declare(ports.seeds, Stage::Backward);
    declare(ports.log_likelihood, Stage::End);
    const auto live = needed(source, ports);
    renamed[Graph::zero] = Graph::zero;
    std::map<Id, Ids> entries;  // of each product
    std::map<Id, std::size_t> n_read;
    for (Id id = 0; id < source.size(); ++id)
        if (live[id] && source[id].op == Op::Entry) ++n_read[source[id].args[0]];
    // Where few entries are read, such as a diagonal, each is a dot product of its own.
    const auto entry = [&](Id whole, Id place) {
        if (entries.contains(whole)) return entries[whole][place];
        const auto [left, right, length] = source[whole].args;
        const std::size_t n = source.list(right).size() / length;
        Ids row, column;
        for (std::size_t j = 0; j < length; ++j) {
            row.push_back(renamed[source.list(left)[place / n * length + j]]);
            column.push_back(renamed[source.list(right)[j * n + place % n]]);
        }
        return graph.dot(row, column);
    };
    for (Id id = 0; id < source.size(); ++id) {
        if (!live[id]) continue;
        const Node& node = source[id];
        const auto [a, b, c] = node.args;
        switch (node.op) {
            case Op::Input: require(renamed[id] != none, "an input is used but not declared"); break;
            case Op::Constant: renamed[id] = graph.constant(*source.value(id)); break;
            case Op::Override: renamed[id] = renamed[a]; break;
            case Op::Dot: renamed[id] = graph.dot(rename(source.list(a)), rename(source.list(b))); break;
            case Op::Product:
                if (max_unread * n_read[id] >= source.n_entries(id))
                    entries[id] = graph.product(rename(source.list(a)),
                                                transposed(rename(source.list(b)), source.list(b).size() / c), c);
                break;
            case Op::Entry: renamed[id] = entry(a, b); break;
            case Op::RowSum: renamed[id] = graph.row_sum(renamed[a], renamed[b]); break;
            case Op::GroupSum: renamed[id] = graph.group_sum(renamed[a]); break;
            default: renamed[id] = graph.apply(node.op, renamed[a], renamed[b], renamed[c]);
        }
    }
    return {rename(ports.inputs),  rename(ports.group_inputs), rename(ports.features),
            rename(ports.table),   rename(ports.seeds),        rename(ports.log_likelihood),
            rename(ports.outputs), rename(ports.state),        rename(ports.next_state)};
}

// A row instruction that still names nodes.
struct RowStep {
    Form form;
    Op op;
    Stage stage;
    Id position;  // it runs once this node is known
    Ids results, operands;
    Ids uniform;  // a product's coefficients, or the nodes that an outer product sums into
};

// Dot products of uniform coefficients with the same values of a row become one product, and sums over the
// rows that share their factors become one outer product.
std::vector<RowStep> row_steps(const Graph& graph, const std::vector<bool>& live) {
    std::vector<RowStep> steps;
    std::map<Id, std::size_t> products;
    std::map<Id, std::map<Id, Id>> sums;  // by first and second factor
    for (Id id = 0; id < graph.size(); ++id) {
        const auto& [op, stage, args] = graph[id];
        if (live[id] && op == Op::RowSum) sums[args[0]][args[1]] = id;
        if (!live[id] || !is_per_row(stage) || op == Op::Input) continue;
        if (op != Op::Dot) {
            steps.push_back({Form::Elementwise, op, stage, id, {id}, Ids(args.begin(), args.end()), {}});
            continue;
        }
        const Ids &first = graph.list(args[0]), &second = graph.list(args[1]);
        if (std::ranges::any_of(first, [&](Id factor) { return is_per_row(graph[factor].stage); })) {
            steps.push_back({Form::Dot, op, stage, id, {id}, first, {}});
            steps.back().operands.insert(steps.back().operands.end(), second.begin(), second.end());
            continue;
        }
        const auto [entry, is_new] = products.try_emplace(args[1], steps.size());
        if (is_new) steps.push_back({Form::Product, op, stage, id, {}, second, {}});
        RowStep& step = steps[entry->second];
        step.results.push_back(id);
        step.uniform.insert(step.uniform.end(), first.begin(), first.end());
    }
    std::map<Ids, std::size_t> outers;
    for (const auto& [first, own] : sums) {
        Ids seconds;
        for (const auto& entry : own) seconds.push_back(entry.first);
        const auto [entry, is_new] = outers.try_emplace(seconds, steps.size());
        if (is_new) steps.push_back({Form::Outer, Op::RowSum, Stage::Backward, seconds.back(), {}, seconds, {}});
        RowStep& step = steps[entry->second];
        step.position = std::max(step.position, first);
        step.results.push_back(first);
        for (const auto& sum : own) step.uniform.push_back(sum.second);
    }
    std::ranges::stable_sort(steps, {}, [](const RowStep& step) { return std::pair(step.stage, step.position); });
    return steps;
}

// Gives each value of a row a register from its first use to its last, so that a tile stays in the cache.
class Allocator {
public:
    Allocator(const Graph& graph, const std::vector<RowStep>& steps, Tape& tape)
        : graph_(graph), tape_(tape), places_(graph.size(), {Bank::Register, none}), uses_(graph.size()) {
        for (Id number = 0; Id id : tape.ports.features) places_[id] = {Bank::Feature, number++ * tile_rows};
        for (Id number = 0; Id id : tape.ports.state) places_[id] = {Bank::State, number++ * tile_rows};
        places_[Graph::one] = {Bank::Register, 0};
        for (const Ids* ids : {&tape.ports.table, &tape.ports.next_state})
            for (Id id : *ids) ++uses_[id];
        for (const RowStep& step : steps)
            for (const Ids* ids : {&step.results, &step.operands})
                for (Id id : *ids) ++uses_[id];
    }

    Operand place(Id id) {
        Operand& own = places_[id];
        if (own.offset != none) return own;
        require(tape_.n_registers < max_columns && tape_.uniforms.size() < max_columns, "a row has too many values");
        if (!is_per_row(graph_[id].stage)) {
            own = {Bank::Uniform, static_cast<Id>(tape_.uniforms.size()) * max_lanes};
            tape_.uniforms.push_back(id);
        } else if (free_.empty()) {
            own.offset = tape_.n_registers++ * tile_rows;
        } else {
            own.offset = free_.back();
            free_.pop_back();
        }
        return own;
    }

    void release(const Ids& ids) {
        for (Id id : ids)
            if (--uses_[id] == 0 && id != Graph::one && places_[id].bank == Bank::Register)
                free_.push_back(places_[id].offset);
    }

    RowInstruction emit(const RowStep& step) {
        Ids& uniform = step.form == Form::Outer ? tape_.row_sums : tape_.coefficients;
        const auto count = [](const auto& items) { return static_cast<std::uint32_t>(items.size()); };
        const std::uint32_t n_terms = count(step.operands) / (step.form == Form::Dot ? 2 : 1);
        const RowInstruction instruction{step.form, step.op,        count(step.results),
                                         n_terms,   count(uniform), count(tape_.operands)};
        uniform.insert(uniform.end(), step.uniform.begin(), step.uniform.end());
        for (const Ids* ids : {&step.results, &step.operands})
            for (Id id : *ids) tape_.operands.push_back(place(id));
        release(step.results);
        release(step.operands);
        tape_.row_work += step.results.size() * n_terms;
        return instruction;
    }

private:
    const Graph& graph_;
    Tape& tape_;
    std::vector<Operand> places_;
    Ids uses_, free_;
};

}  // namespace

Tape::Tape(const Graph& source, const Ports& given) {
    Graph graph;
    ports = rebuild(source, given, graph);
    require(ports.features.size() + ports.state.size() < max_columns, "a row has too many features");
    require(ports.next_state.size() == ports.state.size(), "each entry of a row's state needs a next value");
    for (std::size_t i = 0; i < ports.state.size(); ++i) {
        const Id next = ports.next_state[i];
        require(graph[next].stage <= Stage::Backward, "a row's next state comes before its group ends");
        require(next == ports.state[i] || !std::ranges::count(ports.state, next), "entries of the state change places");
    }
    require(ports.seeds.empty() || ports.seeds.size() == ports.table.size(), "each entry of the table needs one seed");
    for (Id id : ports.table) require(graph[id].stage <= Stage::Forward, "the table comes before its softmax");
    for (Id id : ports.outputs)
        require(graph[id].stage == Stage::Start || graph[id].stage == Stage::End, "an output is of one row or group");

    const auto live = needed(graph, ports);
    Ids slots(graph.size(), none);
    std::map<Stage, Ids> computed;
    for (Id id = 0; id < graph.size(); ++id) {
        const Node& node = graph[id];
        if (is_per_row(node.stage) || !(live[id] || node.op == Op::Input || node.op == Op::Constant)) continue;
        if (node.op == Op::GroupSum) {
            group_terms.push_back(node.args[0]);
            group_sums.push_back(id);
        } else if (node.op != Op::Constant && node.op != Op::Input && node.op != Op::RowSum) {
            computed[node.stage].push_back(id);
            continue;
        }
        slots[id] = static_cast<Id>(given_values.size());
        given_values.push_back(graph.value(id).value_or(0));
    }
    n_values = static_cast<Id>(given_values.size());
    start = {graph, computed[Stage::Start], slots, n_values};
    group_start = {graph, computed[Stage::GroupStart], slots, n_values};
    group_end = {graph, computed[Stage::GroupEnd], slots, n_values};
    end = {graph, computed[Stage::End], slots, n_values};

    const auto steps = row_steps(graph, live);
    Allocator allocator(graph, steps, *this);
    for (const RowStep& step : steps)
        if (step.stage == Stage::Forward) forward.push_back(allocator.emit(step));
    for (Id id : ports.table) table.push_back(allocator.place(id));
    for (Id id : ports.seeds) seeds.push_back(allocator.place(id));
    allocator.release(ports.table);
    for (const RowStep& step : steps)
        if (step.stage == Stage::Backward) backward.push_back(allocator.emit(step));
    for (Id id : ports.next_state) next_state.push_back(allocator.place(id));
    row_work += 30 * seeds.size();

    for (Ids* ids : {&ports.inputs, &ports.group_inputs, &ports.log_likelihood, &ports.outputs, &uniforms,
                     &coefficients, &row_sums, &group_terms, &group_sums})
        for (Id& id : *ids) id = slots[id];
}

}  // namespace bayesmix

"""The best split of one column in one node. Of tied thresholds the lowest wins."""

from libc.math cimport INFINITY, NAN
from libc.stdint cimport int16_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcpy, memset

from cs725._core.random cimport random_bits, random_unit
from cs725._core.runtime cimport Monitor
from cs725._core.splits.ordering cimport (
    MAX_LEVELS, MISSING_KEY, ZERO_KEY, Column, Entry, Item, sort_items, sort_key,
)
from cs725._core.splits.criteria cimport (
    ABSOLUTE_ERROR, COUNT, SQUARED_ERROR, SUMS, WEIGHT, Problem, Scratch, Sequence, Summary,
    add_row, gain_of, median_of, score_cuts, sorted_targets, weight_of,
)
from cs725._core.splits.source cimport value_at


cdef enum:
    FEW = 64


cdef inline double midpoint(double low, double high) noexcept nogil:
    """A threshold that parts two values; infinity if the higher is missing."""
    cdef double middle = low / 2 + high / 2
    if high != high:
        return INFINITY
    return middle if low <= middle < high else low


cdef inline Py_ssize_t first_best(const double* gains, double least) noexcept nogil:
    cdef Py_ssize_t cut = 0
    while not gains[cut] >= least:
        cut += 1
    return cut


cdef inline uint64_t column_seed(const Summary* node, Py_ssize_t j) noexcept nogil:
    cdef uint64_t state = node.seed ^ (<uint64_t>(j + 1) * 0xD1B54A32D192ED03ULL)
    return random_bits(&state)


cdef inline bint gap_is_safe(
    const Problem* problem, const Summary* node, const Entry* listed, Py_ssize_t n
) noexcept nogil:
    """Whether the rows not listed can be found by subtraction, without loss of precision."""
    cdef Py_ssize_t i
    cdef double weight = 0
    if problem.weights != NULL:
        for i in range(n):
            weight += weight_of(problem, node, listed[i].row)
    return problem.criterion != ABSOLUTE_ERROR and weight <= 0.99 * node.total[WEIGHT]


# ---- Coded columns


cdef inline void order_few(
    const Entry* entries, Py_ssize_t n, Entry* out, Py_ssize_t lanes
) noexcept nogil:
    """Order at most `lanes` entries by counting the smaller keys: vector code with no branches."""
    cdef int16_t[FEW] keys
    cdef int16_t[FEW] places
    cdef Py_ssize_t i, k
    for k in range(lanes):
        keys[k] = places[k] = 0
    for i in range(n):
        keys[i] = entries[i].key * FEW + i
    for i in range(n):
        for k in range(lanes):
            places[k] += keys[i] < keys[k]
    for i in range(n):
        out[places[i]] = entries[i]


cdef void order_many(const Entry* entries, Py_ssize_t n, int n_levels, Entry* out) noexcept nogil:
    cdef uint32_t[MAX_LEVELS] places
    cdef uint32_t place = 0
    cdef Py_ssize_t i
    memset(places, 0, n_levels * sizeof(uint32_t))
    for i in range(n):
        places[entries[i].key] += 1
    for i in range(n_levels):
        places[i], place = place, place + places[i]
    for i in range(n):
        place = places[entries[i].key]
        places[entries[i].key] = place + 1
        out[place] = entries[i]


cdef Sequence order_by_code(
    const Problem* problem, const Summary* node, Scratch* scratch, const Column* column,
    bint allow_gap,
) noexcept nogil:
    """A node's rows in order of code. One entry may stand for all that have the commonest code."""
    cdef const uint8_t* codes = column.codes
    cdef const uint32_t* rows = node.rows
    cdef Entry* listed = scratch.arranged
    cdef Entry* out = scratch.gathered
    cdef int common = column.common_code if allow_gap and node.count > FEW // 4 else -1
    cdef Py_ssize_t i, code, n = 0, gap = -1, n_below = 0
    for i in range(node.count):
        code = codes[rows[i]]
        listed[n] = Entry(rows[i], code)
        n += code != common
        n_below += code < common
    if n < node.count:
        if not gap_is_safe(problem, node, listed, n):
            return order_by_code(problem, node, scratch, column, False)
        listed[n], gap = Entry(0, common), n_below
        n += 1
    if n <= FEW // 4:
        order_few(listed, n, out, FEW // 4)
    elif n <= FEW // 2:
        order_few(listed, n, out, FEW // 2)
    elif n <= min(<int>FEW, column.n_levels):
        order_few(listed, n, out, FEW)
    else:
        order_many(listed, n, column.n_levels, out)
    i = n
    while i > 0 and <int>out[i - 1].key == column.missing_code:
        i -= 1
        out[i].key = MISSING_KEY
    return Sequence(out, n, gap)


cdef Py_ssize_t fill_table(
    const Problem* problem, const Summary* node, const Column* column, double* table,
    uint8_t* present,
) noexcept nogil:
    """Tally a node's rows by code, and list the codes that occur."""
    cdef const uint8_t* codes = column.codes
    cdef const uint32_t* rows = node.rows
    cdef Py_ssize_t i, k, n_present = 0, width = problem.width
    cdef bint plain = problem.n_outputs == 1 and problem.weights == NULL
    cdef double count, centre = node.centres[0]
    cdef double* tally
    if plain and problem.labels != NULL:
        for i in range(node.count):
            table[codes[rows[i]] * width + SUMS + problem.labels[rows[i]]] += 1
        for i in range(column.n_levels):
            tally, count = table + i * width, 0
            for k in range(SUMS, width):
                count += tally[k]
            tally[COUNT] = tally[WEIGHT] = count
    elif plain and problem.criterion == SQUARED_ERROR:
        for i in range(node.count):
            tally = table + codes[rows[i]] * width
            tally[COUNT] += 1
            tally[WEIGHT] += 1
            tally[SUMS] += problem.targets[rows[i]] - centre
    else:
        for i in range(node.count):
            add_row(problem, node, rows[i], table + codes[rows[i]] * width)
    for i in range(column.n_levels):
        present[n_present] = i
        n_present += table[i * width + COUNT] > 0
    return n_present


cdef double score_tallies(
    const Problem* problem, const Summary* node, Scratch* scratch, const uint8_t* codes,
    Py_ssize_t n, int direction,
) noexcept nogil:
    """As `score_cuts`, for the table's tallies in the order of `codes`."""
    cdef double* side = scratch.side
    cdef const double* tally
    cdef double gain, best = -INFINITY
    cdef Py_ssize_t k, cut, step = 1, at = 0, width = problem.width
    memset(side, 0, width * sizeof(double))
    for _ in range(n - 1):
        tally = scratch.table + codes[at] * width
        if step > 0 and side[WEIGHT] + tally[WEIGHT] > node.total[WEIGHT] / 2:
            step, at = -1, n - 1
            tally = scratch.table + codes[at] * width
            memset(side, 0, width * sizeof(double))
        for k in range(width):
            side[k] += tally[k]
        cut = at if step > 0 else at - 1
        gain = scratch.gains[cut] = gain_of(problem, node, side, direction * step)
        best = gain if gain > best else best
        at += step
    return best


cdef double scan_table(
    const Problem* problem, const Summary* node, Scratch* scratch, const Column* column,
    int direction, Split* split,
) noexcept nogil:
    cdef uint8_t[MAX_LEVELS + 1] codes  # the missing code, if it occurs, at both ends
    cdef uint8_t* present = &codes[1]
    cdef Py_ssize_t i, cut = 0, n = fill_table(problem, node, column, scratch.table, present)
    cdef bint has_missing = present[n - 1] == column.missing_code, missing_left = False
    cdef double other, best = NAN
    if n > 1:
        best = score_tallies(problem, node, scratch, present, n, direction)
        if split != NULL and best > -INFINITY:
            cut = first_best(scratch.gains, best - node.tolerance)
    if n > 2 and has_missing:
        codes[0] = column.missing_code
        score_tallies(problem, node, scratch, codes, n, direction)
        other = -INFINITY
        for i in range(1, n - 1):
            other = scratch.gains[i] if scratch.gains[i] > other else other
        if other > best + node.tolerance:
            best, missing_left = other, True
            cut = first_best(scratch.gains + 1, best - node.tolerance)
    for i in range(n):
        memset(scratch.table + present[i] * problem.width, 0, problem.width * sizeof(double))
    if split != NULL and best > -INFINITY:
        split.threshold = midpoint(column.levels[present[cut]], column.levels[present[cut + 1]])
        mark_codes(node, column, present[cut], missing_left, scratch.goes_left, split)
        split.missing_left = missing_left if has_missing else 2 * split.n_left > node.count
    return best


cdef void mark_codes(
    const Summary* node, const Column* column, int last_left, bint missing_left,
    uint8_t* goes_left, Split* split,
) noexcept nogil:
    cdef const uint8_t* codes = column.codes
    cdef const uint32_t* rows = node.rows
    cdef int also_left = column.missing_code if missing_left else -1
    cdef Py_ssize_t i, n_left = 0
    cdef bint left
    for i in range(node.count):
        left = (codes[rows[i]] <= last_left) | (codes[rows[i]] == also_left)
        goes_left[rows[i]] = left
        n_left += left
    split.n_left = n_left


# ---- Sequences


cdef Sequence order_stored(
    const Problem* problem, const Summary* node, Scratch* scratch, Py_ssize_t j
) noexcept nogil:
    """A sparse column's negative entries, its zeros and its positive entries."""
    cdef const Entry* stored = node.stored + node.stored_bounds[j]
    cdef Py_ssize_t i, n_negative = 0, n = node.stored_bounds[j + 1] - node.stored_bounds[j]
    cdef Py_ssize_t n_zeros = 1
    cdef Entry* out = scratch.gathered
    if n == 0 or n == node.count:
        return Sequence(stored, n, -1)
    while n_negative < n and stored[n_negative].key < problem.data.first_positive_key[j]:
        n_negative += 1
    cdef bint listed = not gap_is_safe(problem, node, stored, n)
    memcpy(out, stored, n_negative * sizeof(Entry))
    out[n_negative] = Entry(0, ZERO_KEY)
    if listed:
        for i in range(node.count):
            scratch.goes_left[node.rows[i]] = True
        for i in range(n):
            scratch.goes_left[stored[i].row] = False
        n_zeros = 0
        for i in range(node.count):
            out[n_negative + n_zeros] = Entry(node.rows[i], ZERO_KEY)
            n_zeros += scratch.goes_left[node.rows[i]]
    memcpy(out + n_negative + n_zeros, stored + n_negative, (n - n_negative) * sizeof(Entry))
    return Sequence(out, n + n_zeros, -1 if listed else n_negative)


cdef inline double value_in(
    const Problem* problem, Sequence order, Py_ssize_t i, Py_ssize_t j
) noexcept nogil:
    cdef Entry entry = order.entries[i]
    if problem.data.columns != NULL and problem.data.columns[j].codes != NULL:
        return NAN if entry.key == MISSING_KEY else problem.data.columns[j].levels[entry.key]
    return 0.0 if entry.key == ZERO_KEY else value_at(&problem.data.X, entry.row, j)


cdef inline Py_ssize_t count_missing(Sequence order) noexcept nogil:
    cdef Py_ssize_t n = 0
    while n < order.size and order.entries[order.size - 1 - n].key == MISSING_KEY:
        n += 1
    return n


cdef Sequence missing_first(Sequence order, Py_ssize_t n_missing, Entry* out) noexcept nogil:
    """Move the missing rows to the front, where they join the lowest value."""
    cdef Py_ssize_t i, n_known = order.size - n_missing
    for i in range(n_missing):
        out[i] = Entry(order.entries[n_known + i].row, order.entries[0].key)
    memcpy(out + n_missing, order.entries, n_known * sizeof(Entry))
    return Sequence(out, order.size, order.gap + n_missing if order.gap >= 0 else -1)


cdef void mark_cut(
    const Summary* node, Sequence order, Py_ssize_t cut, Py_ssize_t n_missing, bint missing_left,
    uint8_t* goes_left, Split* split,
) noexcept nogil:
    cdef Py_ssize_t i
    cdef bint gap_left = 0 <= order.gap <= cut
    if order.gap >= 0:
        for i in range(node.count):
            goes_left[node.rows[i]] = gap_left
    for i in range(order.size):
        if i != order.gap:
            goes_left[order.entries[i].row] = i <= cut
    for i in range(order.size - n_missing, order.size):
        goes_left[order.entries[i].row] = missing_left
    split.n_left = cut + 1 + missing_left * n_missing + gap_left * (node.count - order.size)
    split.missing_left = missing_left if n_missing else 2 * split.n_left > node.count


cdef double scan_thresholds(
    const Problem* problem, const Summary* node, Scratch* scratch, Sequence order, Py_ssize_t j,
    int direction, Split* split,
) noexcept nogil:
    cdef Py_ssize_t cut = 0, n_missing = count_missing(order)
    cdef double other, best = score_cuts(problem, node, scratch, order, direction)
    cdef bint missing_left = False
    if split != NULL and best > -INFINITY:
        cut = first_best(scratch.gains, best - node.tolerance)
    if n_missing:
        other = score_cuts(
            problem, node, scratch, missing_first(order, n_missing, scratch.arranged), direction
        )
        if other > best + node.tolerance:
            best, missing_left = other, True
            cut = first_best(scratch.gains, best - node.tolerance) - n_missing
    if split != NULL and best > -INFINITY:
        split.threshold = midpoint(
            value_in(problem, order, cut, j), value_in(problem, order, cut + 1, j)
        )
        mark_cut(node, order, cut, n_missing, missing_left, scratch.goes_left, split)
    return best


cdef double scan_random_threshold(
    const Problem* problem, const Summary* node, Scratch* scratch, Sequence order, Py_ssize_t j,
    int direction, Split* split,
) noexcept nogil:
    """Score one threshold, uniform between the extremes, with missing values on a random side."""
    cdef Py_ssize_t i, n_missing = count_missing(order), cut = 0, high = order.size - n_missing - 1
    cdef uint64_t state = column_seed(node, j)
    cdef double share = random_unit(&state), gain
    cdef double least = value_in(problem, order, 0, j), most = value_in(problem, order, high, j)
    cdef double threshold = (1 - share) * least + share * most
    cdef bint missing_left = n_missing > 0 and random_bits(&state) & 1
    if least == most:
        cut, threshold, missing_left = high, INFINITY, False
    elif not least <= threshold < most:
        threshold = least
    while high - cut > 1:
        i = (cut + high) // 2
        if value_in(problem, order, i, j) <= threshold:
            cut = i
        else:
            high = i
    cdef Sequence parted = Sequence(scratch.arranged, order.size, order.gap)
    if missing_left:
        parted = missing_first(order, n_missing, scratch.arranged)
    else:
        memcpy(scratch.arranged, order.entries, order.size * sizeof(Entry))
    for i in range(order.size):
        scratch.arranged[i].key = i > cut + missing_left * n_missing
    gain = score_cuts(problem, node, scratch, parted, direction)
    if split != NULL:
        split.threshold = threshold
        mark_cut(node, order, cut, n_missing, missing_left, scratch.goes_left, split)
    return gain


# ---- Categories. A group is the rows of one category, or the missing rows.


cdef struct Groups:
    const Problem* problem
    const Summary* node
    Scratch* scratch
    const Entry* entries
    const uint32_t* starts
    Py_ssize_t n
    double best  # the gain of scratch.left_groups


cdef void try_order(Groups* groups) noexcept nogil:
    """Sort `group_order` and score each cut between unequal keys, keeping any new best."""
    cdef Scratch* scratch = groups.scratch
    cdef Item* order = scratch.group_order
    cdef Py_ssize_t g, i, cut, size = 0
    cdef uint32_t key = 0
    sort_items(order, order + groups.n, groups.n)
    for g in range(groups.n):
        key += g > 0 and order[g].key != order[g - 1].key
        for i in range(groups.starts[order[g].index], groups.starts[order[g].index + 1]):
            scratch.arranged[size] = Entry(groups.entries[i].row, key)
            size += 1
    cdef double gain = score_cuts(
        groups.problem, groups.node, scratch, Sequence(scratch.arranged, size, -1), 0
    )
    if gain > groups.best + groups.node.tolerance:
        groups.best, size = gain, 0
        cut = first_best(scratch.gains, gain - groups.node.tolerance)
        for g in range(groups.n):
            scratch.left_groups[order[g].index] = size <= cut
            size += groups.starts[order[g].index + 1] - groups.starts[order[g].index]


cdef double group_centre(Groups* groups, Py_ssize_t g, Py_ssize_t k) noexcept nogil:
    """A group's mean of the tally's sum k or, for absolute error, its median of output k."""
    cdef const Problem* problem = groups.problem
    cdef Py_ssize_t i, row, n = problem.n_outputs, start = groups.starts[g]
    cdef Py_ssize_t output = k // problem.n_classes, label = k % problem.n_classes
    cdef double w, weight = 0, total = 0
    if problem.criterion == ABSOLUTE_ERROR:
        return median_of(
            problem, groups.node, groups.scratch.arranged + start, groups.starts[g + 1] - start, k
        )
    for i in range(start, groups.starts[g + 1]):
        row = groups.entries[i].row
        w = weight_of(problem, groups.node, row)
        weight += w
        if problem.labels != NULL:
            total += w * (problem.labels[row * n + output] == label)
        else:
            total += w * (problem.targets[row * n + k] - groups.node.centres[k])
    return total / weight


cdef void arrange_by_target(Groups* groups, Py_ssize_t output) noexcept nogil:
    """Put the groups in `scratch.arranged`, each sorted by one output."""
    cdef Scratch* scratch = groups.scratch
    cdef const Entry* by_target = sorted_targets(groups.problem, groups.node, output)
    cdef Item* cursors = scratch.group_order
    cdef Py_ssize_t g, i
    for g in range(groups.n):
        cursors[g].index = groups.starts[g]
        for i in range(groups.starts[g], groups.starts[g + 1]):
            scratch.ranks[groups.entries[i].row] = g
    for i in range(groups.node.count):
        g = scratch.ranks[by_target[i].row]
        scratch.arranged[cursors[g].index] = by_target[i]
        cursors[g].index += 1


cdef void try_centres(Groups* groups, bint just_one) noexcept nogil:
    """Order the groups by each class or output in turn."""
    cdef const Problem* problem = groups.problem
    cdef Item* order = groups.scratch.group_order
    cdef Py_ssize_t g, k
    for k in range(problem.n_outputs * problem.n_classes):
        if problem.labels != NULL and groups.node.total[SUMS + k] == 0:
            continue
        if problem.criterion == ABSOLUTE_ERROR:
            arrange_by_target(groups, k)
        for g in range(groups.n):
            order[g] = Item(sort_key(group_centre(groups, g, k)), g)
        sort_items(order, order + groups.n, groups.n)
        for g in range(groups.n):  # a cut may also part groups of equal centre
            order[g].key = g
        try_order(groups)
        if just_one or (<Monitor>problem.monitor).stopped():
            return


cdef void try_supersets(
    Groups* groups, Py_ssize_t first, Py_ssize_t members, double* tally
) noexcept nogil:
    """Score each lighter side that adds groups from `first` on to the bit set `members`."""
    cdef Py_ssize_t g, k, width = groups.problem.width
    cdef double* larger = tally + width
    cdef double gain
    for g in range(first, groups.n):
        for k in range(width):
            larger[k] = tally[k] + groups.scratch.table[g * width + k]
        if larger[WEIGHT] > 0.5000001 * groups.node.total[WEIGHT]:
            continue
        gain = gain_of(groups.problem, groups.node, larger, 0)
        if gain > groups.best + groups.node.tolerance:
            groups.best = gain
            for k in range(groups.n):
                groups.scratch.left_groups[k] = k == g or (members >> k) & 1
        try_supersets(groups, g + 1, members | (1 << g), larger)


cdef void try_every_subset(Groups* groups) noexcept nogil:
    cdef double* table = groups.scratch.table
    cdef Py_ssize_t g, i, members, width = groups.problem.width
    if groups.problem.criterion == ABSOLUTE_ERROR:
        for members in range(1, 1 << (groups.n - 1)):
            for g in range(groups.n):
                groups.scratch.group_order[g] = Item(~(members >> g) & 1, g)
            try_order(groups)
            if (<Monitor>groups.problem.monitor).stopped():
                return
        return
    for g in range(groups.n):
        for i in range(groups.starts[g], groups.starts[g + 1]):
            add_row(groups.problem, groups.node, groups.entries[i].row, table + g * width)
    try_supersets(groups, 0, 0, table + groups.n * width)
    memset(table, 0, (2 * groups.n + 1) * width * sizeof(double))


cdef void try_random_subset(Groups* groups, uint64_t state) noexcept nogil:
    cdef Py_ssize_t g, n_right = 0
    while not 0 < n_right < groups.n:
        n_right = 0
        for g in range(groups.n):
            groups.scratch.group_order[g] = Item(random_bits(&state) & 1, g)
            n_right += groups.scratch.group_order[g].key
    try_order(groups)


cdef bint one_order_suffices(const Problem* problem, const Summary* node) noexcept nogil:
    """Whether the best subset is a cut of the groups in order of their means (Breiman, 1984)."""
    cdef Py_ssize_t k, n_present = 0
    if problem.n_outputs > 1 or problem.min_leaf_rows > 1 or problem.min_leaf_weight > 0:
        return False
    if problem.labels == NULL:
        return problem.criterion == SQUARED_ERROR
    for k in range(SUMS, problem.width):
        n_present += node.total[k] > 0
    return n_present <= 2


cdef void mark_groups(const Groups* groups, Py_ssize_t j, Split* split) noexcept nogil:
    cdef const uint8_t* left = groups.scratch.left_groups
    cdef Py_ssize_t g, i
    split.threshold, split.n_left = NAN, 0
    for g in range(groups.n):
        split.n_left += left[g] * (groups.starts[g + 1] - groups.starts[g])
        for i in range(groups.starts[g], groups.starts[g + 1]):
            groups.scratch.goes_left[groups.entries[i].row] = left[g]
    if groups.entries[groups.node.count - 1].key == MISSING_KEY:
        split.missing_left = left[groups.n - 1]
    else:
        split.missing_left = 2 * split.n_left > groups.node.count
    for g in range(groups.n):
        if left[g] != split.missing_left:
            i = groups.entries[groups.starts[g]].row
            split.categories[split.n_categories] = <int>value_at(&groups.problem.data.X, i, j)
            split.n_categories += 1


cdef double scan_categories(
    const Problem* problem, const Summary* node, Scratch* scratch, Sequence order, Py_ssize_t j,
    Split* split,
) noexcept nogil:
    cdef Groups groups = Groups(
        problem, node, scratch, order.entries, scratch.group_starts, 0, -INFINITY
    )
    cdef Py_ssize_t i
    cdef bint absolute = problem.criterion == ABSOLUTE_ERROR
    for i in range(order.size):
        if i == 0 or order.entries[i].key != order.entries[i - 1].key:
            scratch.group_starts[groups.n] = i
            groups.n += 1
    scratch.group_starts[groups.n] = order.size
    if problem.random_cuts:
        try_random_subset(&groups, column_seed(node, j))
    elif one_order_suffices(problem, node):
        try_centres(&groups, True)
    elif groups.n <= (MAX_ENUMERATED_ABSOLUTE if absolute else MAX_ENUMERATED):
        try_every_subset(&groups)
    else:
        try_centres(&groups, False)
    if split != NULL and groups.best > -INFINITY:
        mark_groups(&groups, j, split)
    return groups.best


cdef inline bint table_is_faster(
    const Problem* problem, const Summary* node, const Column* column
) noexcept nogil:
    if problem.random_cuts or problem.criterion == ABSOLUTE_ERROR:
        return False
    return 4 * node.count >= column.n_levels * (problem.width + 4)


cdef double scan_column(
    const Problem* problem, const Summary* node, Scratch* scratch, Py_ssize_t j, Split* split
) noexcept nogil:
    """The best gain of column j: -inf if no split is allowed, NaN if the column is constant.

    Given `split`, it also describes that split and sets `scratch.goes_left` for the node's rows.
    """
    cdef bint categorical = problem.categorical != NULL and problem.categorical[j]
    cdef int direction = 0 if problem.directions == NULL else problem.directions[j]
    cdef const Column* columns = problem.data.columns
    cdef Sequence order
    if columns == NULL:
        order = order_stored(problem, node, scratch, j)
    elif columns[j].codes == NULL:
        order = Sequence(columns[j].entries + node.start, node.count, -1)
    elif not categorical and table_is_faster(problem, node, &columns[j]):
        return scan_table(problem, node, scratch, &columns[j], direction, split)
    else:
        order = order_by_code(problem, node, scratch, &columns[j], not categorical)
    if order.size == 0 or order.entries[0].key == order.entries[order.size - 1].key:
        return NAN
    if categorical:
        return scan_categories(problem, node, scratch, order, j, split)
    if problem.random_cuts:
        return scan_random_threshold(problem, node, scratch, order, j, direction, split)
    return scan_thresholds(problem, node, scratch, order, j, direction, split)

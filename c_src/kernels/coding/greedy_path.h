/* The greedy path (Eq. 3): each step goes to the nearest unvisited neighbor or, if there is none,
 * to the first unvisited row. */

static void find_greedy_path(const ntn_rows *rows, const int32_t *neighbors, int32_t degree,
                             uint8_t *visited, int32_t *path, float *step_lengths) {
    float current_buffer[NTN_MAX_DIM], candidate_buffer[NTN_MAX_DIM];
    if (!rows->row_count) return;
    memset(visited, 0, (size_t)rows->row_count);
    path[0] = 0, step_lengths[0] = 0, visited[0] = 1;
    int32_t first_unvisited = 0;
    for (int64_t j = 1; j < rows->row_count; j++) {
        const float *current = get_float_row(rows, path[j - 1], current_buffer);
        const int32_t *row_neighbors = neighbors + (int64_t)path[j - 1] * degree;
        uint64_t nearest = NO_RESULT;
        for (int i = 0; i < degree || nearest == NO_RESULT; i++) {
            while (visited[first_unvisited]) first_unvisited++;
            const int32_t row = i < degree ? row_neighbors[i] : first_unvisited;
            if (row < 0 || visited[row]) continue;
            const float *candidate = get_float_row(rows, row, candidate_buffer);
            insert_cost(&nearest, 1, compute_squared_distance(current, candidate, rows->dim), row);
        }
        path[j] = (int32_t)nearest, step_lengths[j] = sqrtf(unpack_cost(nearest));
        visited[path[j]] = 1;
    }
}

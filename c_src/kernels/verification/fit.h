/* Fits a transform to weighted matches by least squares:
 *     h0 x + h1 y + h2 - u (h6 x + h7 y) = u,   h3 x + h4 y + h5 - v (h6 x + h7 y) = v.
 * A weak prior, the mean rotation and scale of the matches, regularizes the system when the points
 * are few or collinear. */

/* Gaussian elimination, for a positive definite system with its right-hand side in column 8. */
INLINE void solve_normal_equations(double equations[8][9], int unknown_count, double *solution) {
    for (int pivot = 0; pivot < unknown_count; pivot++)
        for (int row = pivot + 1; row < unknown_count; row++) {
            const double factor = equations[row][pivot] / equations[pivot][pivot];
            for (int column = 0; column < 9; column++)
                equations[row][column] -= factor * equations[pivot][column];
        }
    for (int row = 7; row >= 0; row--) {
        double rhs = equations[row][8];
        for (int column = row + 1; column < unknown_count; column++)
            rhs -= equations[row][column] * solution[column];
        solution[row] = row < unknown_count ? rhs / equations[row][row] : 0;
    }
}

INLINE double compute_fit_weight(const ntn_matches *matches, const float *inlier_weights, int i) {
    const double tolerance = TOLERANCE_IN_PATCHES * matches->image_width[i] + BASE_TOLERANCE;
    return inlier_weights[i] / (tolerance * tolerance);
}

/* The result is affine unless `is_perspective`. Requires at least one inlier. */
static centered_homography fit_transform(const ntn_matches *matches, const float *inlier_weights,
                                         int is_perspective) {
    centered_homography fit = {.cx = 0};
    double total = 0, inlier_count = 0, cu = 0, cv = 0;
    for (int i = 0; i < matches->match_count; i++) {
        if (inlier_weights[i] == 0) continue;
        const double w = compute_fit_weight(matches, inlier_weights, i);
        total += w, inlier_count++, fit.cx += w * matches->x[i], fit.cy += w * matches->y[i];
        cu += w * matches->u[i], cv += w * matches->v[i];
        fit.re += matches->re[i], fit.im += matches->im[i];
    }
    fit.cx /= total, fit.cy /= total, cu /= total, cv /= total;
    fit.re /= inlier_count, fit.im /= inlier_count;

    /* moments[a][b][k] = sum of w {1, u, v, u^2 + v^2}[k] p[a] p[b], for p = (x, y, 1). */
    double moments[3][3][4] = {{{0}}}, equations[8][9] = {{0}};
    for (int i = 0; i < matches->match_count; i++) {
        if (inlier_weights[i] == 0) continue;
        const double w = compute_fit_weight(matches, inlier_weights, i);
        const double u = matches->u[i] - cu, v = matches->v[i] - cv;
        const double p[3] = {matches->x[i] - fit.cx, matches->y[i] - fit.cy, 1};
        const double factors[4] = {w, w * u, w * v, w * (u * u + v * v)};
        UNROLL for (int a = 0; a < 3; a++)
            UNROLL for (int b = 0; b < 3; b++)
                for (int k = 0; k < 4; k++) moments[a][b][k] += p[a] * p[b] * factors[k];
    }
    for (int axis = 0; axis < 2; axis++)
        for (int a = 0; a < 3; a++) {
            double *row = equations[3 * axis + a];
            for (int b = 0; b < 3; b++) row[3 * axis + b] = moments[a][b][0];
            for (int b = 0; b < 2; b++)
                row[6 + b] = equations[6 + b][3 * axis + a] = -moments[a][b][1 + axis];
            row[8] = moments[a][2][1 + axis];
        }
    const double ridge = 0.002 * total / inlier_count;
    const double prior[8] = {fit.re, -fit.im, 0, fit.im, fit.re};
    for (int a = 0; a < 2; a++) {
        for (int b = 0; b < 2; b++) equations[6 + a][6 + b] = moments[a][b][3];
        equations[6 + a][8] = -moments[a][2][3];
    }
    for (int k = 0; k < 8; k++)
        if (k != 2 && k != 5)
            equations[k][k] += k < 6 ? ridge : ridge / 8, equations[k][8] += ridge * prior[k];
    solve_normal_equations(equations, is_perspective ? 8 : 6, fit.h);

    fit.re = (fit.h[0] + fit.h[4]) / 2, fit.im = (fit.h[3] - fit.h[1]) / 2;
    fit.h[0] += cu * fit.h[6], fit.h[1] += cu * fit.h[7], fit.h[2] += cu;
    fit.h[3] += cv * fit.h[6], fit.h[4] += cv * fit.h[7], fit.h[5] += cv;
    return fit;
}

/* Rejects reflections, strong anisotropy, and a query corner near or behind the camera plane. */
INLINE int is_plausible(const centered_homography *transform, float half_width, float half_height) {
    const double *h = transform->h;
    const double min_depth = 1 - h[6] * transform->cx - h[7] * transform->cy -
                             fabs(h[6]) * half_width - fabs(h[7]) * half_height;
    const double a = h[0] - h[2] * h[6], b = h[1] - h[2] * h[7], c = h[3] - h[5] * h[6],
                 d = h[4] - h[5] * h[7];
    /* For the Jacobian J, |J|^2 / det J = r + 1/r, where r is the ratio of its singular values. */
    return min_depth > 0.2 && a * a + b * b + c * c + d * d < 3.3 * (a * d - b * c);
}

/* Each of the top matches defines a similarity transform as a hypothesis. All matches vote on the
 * hypotheses, and those with the largest inlier weight are refined. */

enum { MAX_HYPOTHESES = 48, MAX_REFINEMENTS = 3, MIN_PERSPECTIVE_INLIERS = 24 };

INLINE centered_homography create_hypothesis(const ntn_matches *matches, int i) {
    const double re = matches->re[i], im = matches->im[i];
    return (centered_homography){.h = {re, -im, matches->u[i], im, re, matches->v[i], 0, 0},
                                 .cx = matches->x[i], .cy = matches->y[i], .re = re, .im = im};
}

/* Alternates inlier selection and fitting, with a decreasing tolerance. Returns the final inlier
 * weight. */
static float refine_transform(const ntn_matches *matches, centered_homography *transform,
                              float half_width, float half_height, float *inlier_weights) {
    static const float tolerance_slopes[] = {0.25f, 0.15f, 0.08f, 0.04f, 0.04f, 0.02f, 0, 0};
    float weight = 0;
    for (int iteration = 0; iteration < 8; iteration++) {
        weight = select_inliers(matches, transform, tolerance_slopes[iteration], inlier_weights);
        if (weight == 0 || iteration == 7) break;
        int inlier_count = 0;
        for (int i = 0; i < matches->match_count; i++) inlier_count += inlier_weights[i] != 0;
        /* An implausible perspective fit falls back to an affine one. */
        for (int is_perspective = iteration > 1 && inlier_count >= MIN_PERSPECTIVE_INLIERS;
             is_perspective >= 0; is_perspective--) {
            const centered_homography fit = fit_transform(matches, inlier_weights, is_perspective);
            if (!is_plausible(&fit, half_width, half_height)) continue;
            *transform = fit;
            break;
        }
    }
    return weight;
}

/* Overlapping patches share pixels, so their matches are correlated. An inlier is independent if,
 * in both images, no earlier independent inlier lies within half its patch width. */
static void label_matches(const ntn_matches *matches, const float *inlier_weights, uint8_t *labels,
                          float *scratch) {
    const int stride = matches->match_count + LANES;
    float *xs = scratch, *ys = xs + stride, *us = ys + stride, *vs = us + stride;
    for (int i = 0; i < 4 * stride; i++) scratch[i] = 1e9f;
    int independent_count = 0;
    for (int i = 0; i < matches->match_count; i++) {
        labels[i] = inlier_weights[i] == 0 ? NTN_OUTLIER : NTN_INDEPENDENT_INLIER;
        for (int k = 0; k < independent_count && labels[i] == NTN_INDEPENDENT_INLIER; k += LANES) {
            const vf dx = vf_sub(vf_load(xs + k), vf_splat(matches->x[i])),
                     dy = vf_sub(vf_load(ys + k), vf_splat(matches->y[i]));
            const vf du = vf_sub(vf_load(us + k), vf_splat(matches->u[i])),
                     dv = vf_sub(vf_load(vs + k), vf_splat(matches->v[i]));
            const vf query_limit = vf_splat(matches->query_width[i] * matches->query_width[i] / 4);
            const vf image_limit = vf_splat(matches->image_width[i] * matches->image_width[i] / 4);
            if (vm_to_bits(vm_or(vf_lt(vf_mul_add(dx, dx, vf_mul(dy, dy)), query_limit),
                                 vf_lt(vf_mul_add(du, du, vf_mul(dv, dv)), image_limit))))
                labels[i] = NTN_INLIER;
        }
        if (labels[i] != NTN_INDEPENDENT_INLIER) continue;
        xs[independent_count] = matches->x[i], ys[independent_count] = matches->y[i];
        us[independent_count] = matches->u[i], vs[independent_count] = matches->v[i];
        independent_count++;
    }
}

static void verify_matches(const ntn_matches *matches, float half_width, float half_height,
                           double *homography, uint8_t *labels, float *scratch) {
    float *inlier_weights = scratch, votes[MAX_HYPOTHESES], max_weight = 0;
    const int hypothesis_count = MIN(matches->match_count, MAX_HYPOTHESES);
    for (int i = 0; i < hypothesis_count; i++) {
        const centered_homography hypothesis = create_hypothesis(matches, i);
        votes[i] = select_inliers(matches, &hypothesis, 0.2f, inlier_weights);
    }
    centered_homography best_transform = {.cx = 0};
    for (int attempt = 0; attempt < MIN(hypothesis_count, MAX_REFINEMENTS); attempt++) {
        int argmax = 0;
        for (int i = 1; i < hypothesis_count; i++) argmax = votes[i] > votes[argmax] ? i : argmax;
        if (votes[argmax] <= max_weight / 2) break;
        centered_homography transform = create_hypothesis(matches, argmax);
        const float weight =
            refine_transform(matches, &transform, half_width, half_height, inlier_weights);
        if (weight > max_weight) max_weight = weight, best_transform = transform;
        votes[argmax] = 0;
        for (int i = 0; i < hypothesis_count; i++) /* inliers would converge to this transform */
            if (inlier_weights[i] != 0) votes[i] = 0;
    }
    select_inliers(matches, &best_transform, 0, inlier_weights);
    label_matches(matches, inlier_weights, labels, scratch + matches->match_count + LANES);
    for (int row = 0; row < 3; row++) {
        const double *h = best_transform.h + 3 * row, offset = row < 2 ? h[2] : 1;
        homography[3 * row] = h[0], homography[3 * row + 1] = h[1];
        homography[3 * row + 2] = offset - h[0] * best_transform.cx - h[1] * best_transform.cy;
    }
}

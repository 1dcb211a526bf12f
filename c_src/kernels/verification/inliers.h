/* Selects the matches that are inliers of a transform. */

/* (u, v, 1) ~ h (x - cx, y - cy, 1), with h[8] = 1. Near (cx, cy), its rotation and scale are
 * approximately the complex number re + i im. */
typedef struct {
    double h[8], cx, cy, re, im;
} centered_homography;

/* The tolerated reprojection error. Patches lie on grids whose step is a quarter of their width. */
#define TOLERANCE_IN_PATCHES 0.3f
#define BASE_TOLERANCE 0.004f

/* Returns the total weight of the inliers. inlier_weights: each match's weight, or 0 for outliers.
 * A coarse transform is less accurate away from its center, so the tolerance grows by
 * `tolerance_slope` times that distance. */
static float select_inliers(const ntn_matches *matches, const centered_homography *transform,
                            float tolerance_slope, float *inlier_weights) {
    const float scale = (float)sqrt(transform->re * transform->re + transform->im * transform->im);
    vf h[8], total = vf_splat(0);
    for (int k = 0; k < 8; k++) h[k] = vf_splat((float)transform->h[k]);
    for (int i = 0; i < matches->match_count; i += LANES) {
        const vf x = vf_sub(vf_load(matches->x + i), vf_splat((float)transform->cx));
        const vf y = vf_sub(vf_load(matches->y + i), vf_splat((float)transform->cy));
        const vf depth =
            vf_max(vf_mul_add(h[6], x, vf_mul_add(h[7], y, vf_splat(1))), vf_splat(0.01f));
        const vf du = vf_sub(vf_div(vf_mul_add(h[0], x, vf_mul_add(h[1], y, h[2])), depth),
                             vf_load(matches->u + i));
        const vf dv = vf_sub(vf_div(vf_mul_add(h[3], x, vf_mul_add(h[4], y, h[5])), depth),
                             vf_load(matches->v + i));
        vf tolerance = vf_mul_add(vf_splat(TOLERANCE_IN_PATCHES), vf_load(matches->image_width + i),
                                  vf_splat(BASE_TOLERANCE));
        tolerance = vf_mul_add(vf_splat(tolerance_slope * scale),
                               vf_sqrt(vf_mul_add(x, x, vf_mul(y, y))), tolerance);
        const vm position_ok =
            vf_lt(vf_mul_add(du, du, vf_mul(dv, dv)), vf_mul(tolerance, tolerance));

        /* |z - z0|^2 < 0.4 |z| |z0| allows a rotation of 37 degrees, or a scale factor of 1.86. */
        const vf re = vf_load(matches->re + i), im = vf_load(matches->im + i);
        const vf d_re = vf_sub(re, vf_splat((float)transform->re)),
                 d_im = vf_sub(im, vf_splat((float)transform->im));
        const vf bound =
            vf_mul(vf_splat(0.4f * scale), vf_sqrt(vf_mul_add(re, re, vf_mul(im, im))));
        const vm pose_ok = vf_lt(vf_mul_add(d_re, d_re, vf_mul(d_im, d_im)), bound);

        const vm is_in_bounds = vi_lt(vi_load(LANE_INDICES), vi_splat(matches->match_count - i));
        const vf weight = vf_select(vm_and(vm_and(position_ok, pose_ok), is_in_bounds),
                                    vf_load(matches->weight + i), vf_splat(0));
        vf_store(inlier_weights + i, weight);
        total = vf_add(total, weight);
    }
    return vf_reduce_add(total);
}

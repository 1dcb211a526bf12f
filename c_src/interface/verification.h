/* Geometric verification. Lengths in each image are in units of its diagonal. */

/* Matches between a query and one image, by descending similarity. Each array must be readable for
 * NTN_LANES elements past `match_count`. */
typedef struct {
    const float *x, *y, *query_width; /* the patch in the query */
    const float *u, *v, *image_width; /* the patch in the image */
    const float *re, *im; /* rotation and scale from query to image patch, as a complex number */
    const float *weight;
    int32_t match_count;
} ntn_matches;

/* Match labels. An independent inlier overlaps no earlier independent inlier. */
enum { NTN_OUTLIER, NTN_INLIER, NTN_INDEPENDENT_INLIER };

typedef struct {
    /* Finds the homography (3, 3) from query to image with the largest inlier weight, among those
     * that are not degenerate on the query rectangle |x| <= half_width, |y| <= half_height.
     * labels: (match_count + NTN_LANES). Scratch: 5 (match_count + NTN_LANES) floats. */
    void (*verify_matches)(const ntn_matches *matches, float half_width, float half_height,
                           double *homography, uint8_t *labels, float *scratch);
} ntn_verification_kernels;

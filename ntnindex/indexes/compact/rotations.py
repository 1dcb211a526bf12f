"""Random orthonormal axes, and the parametric solution of OPQ (Ge et al., CVPR 2013)."""

import numpy as np

from ntnindex._checks import Array, Floats, Longs
from ntnindex.features.pca import MIN_RELATIVE_VARIANCE


def draw_orthonormal_axes(axis_count: int, basis: Floats, rng: np.random.Generator) -> Floats:
    """Return `axis_count` orthonormal columns that are orthogonal to the orthonormal `basis`."""
    dim, basis_size = basis.shape
    axes = rng.standard_normal((dim, axis_count), np.float32)
    if 2 * (axis_count + basis_size) < dim:
        # So few random columns are well conditioned, so Cholesky QR is accurate and fast.
        axes -= basis @ (basis.T @ axes)
        return np.asarray(axes @ np.linalg.inv(np.linalg.cholesky(axes.T @ axes)).T)
    for _ in range(2):  # one pass loses orthogonality when the columns nearly span the space
        axes = np.linalg.qr(axes - basis @ (basis.T @ axes))[0]
    return axes


def allocate_eigenvalues(variances: Array, subvector_count: int) -> Longs:
    """Order the descending `variances` so that each subvector has about the same product.

    A Gaussian subvector's distortion grows with the product of its variances, so the total is
    minimal when the products are equal. Each round assigns the next `subvector_count` variances,
    the largest to the subvector with the smallest product. Only subvectors of equal length are
    compared, so the result does not depend on the scale of the data.
    """
    log_variances = np.log(np.maximum(variances, variances[0] * MIN_RELATIVE_VARIANCE or 1))
    order = np.empty((subvector_count, len(variances) // subvector_count), np.int64)
    log_products = np.zeros(subvector_count)
    for round_index, assigned in enumerate(order.T):
        next_indices = round_index * subvector_count + np.arange(subvector_count)
        assigned[np.argsort(log_products, kind="stable")] = next_indices
        log_products += log_variances[assigned]
    return order.ravel()

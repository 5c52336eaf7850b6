"""k-reciprocal re-ranking (Zhong et al., CVPR 2017), with its authors' settings, in sparse matrices."""

from itertools import pairwise

import numpy as np
from scipy import sparse

K1 = 20
K2 = 6
LAMBDA = 0.3
BLOCK = 1_000


class Reranker:
    """Re-ranks galleries for one set of unit-length queries. What is among them alone is found once, for all draws."""

    def __init__(self, queries: np.ndarray, largest_gallery: int) -> None:
        self.queries = queries
        count = len(queries)
        total = count + largest_gallery
        self.squares = np.empty((total, total), np.float32)
        for start in range(0, count, BLOCK):
            self.squares[start : min(start + BLOCK, count), :count] = _squares(queries[start : start + BLOCK], queries)
        np.fill_diagonal(self.squares, 0)
        among_queries = self.squares[:count, :count]
        self.nearest = _nearest(among_queries)
        self.farthest = among_queries.max(axis=1)

    def __call__(self, gallery: np.ndarray) -> np.ndarray:
        """Returns the distances, as (G, Q)."""
        count = len(self.queries)
        total = count + len(gallery)
        squares = self.squares[:total, :total]
        squares[count:, :count] = _squares(gallery, self.queries)
        squares[count:, count:] = _squares(gallery, gallery)
        squares[:count, count:] = squares[count:, :count].T
        np.fill_diagonal(squares, 0)
        scale = np.r_[np.maximum(self.farthest, squares[count:, :count].max(axis=0)), squares[count:].max(axis=1)]
        candidates = np.c_[self.nearest, count + _nearest(squares[:count, count:])]
        of_queries = np.take_along_axis(candidates, _nearest(np.take_along_axis(squares[:count], candidates, 1)), 1)
        nearest = np.r_[of_queries, _nearest(squares[count:])]

        close = _reciprocal(nearest)
        closer = _reciprocal(nearest[:, : round(K1 / 2) + 1])
        shared = (close @ closer.T).multiply(close).tocoo()  # Eq. 4
        shared.data = (shared.data > 2 / 3 * closer.sum(axis=1)[shared.col]).astype(np.float32)
        rows, columns = (close + shared.tocsr() @ closer).nonzero()
        weights = np.exp(-squares[rows, columns] / scale[rows])  # Eq. 7
        encoded = sparse.csr_array((weights / np.bincount(rows, weights)[rows], (rows, columns)), (total, total))
        encoded = _adjacency(nearest[:, :K2]) @ encoded / min(K2, total)  # Eq. 11

        by_neighbour = encoded[:count].tocsc()
        overlap = np.empty((len(gallery), count), np.float32)
        for image, (start, end) in enumerate(pairwise(encoded.indptr[count:])):
            query_weights = by_neighbour[:, encoded.indices[start:end]]
            image_weights = np.repeat(encoded.data[start:end], np.diff(query_weights.indptr))
            overlap[image] = np.bincount(query_weights.indices, np.minimum(image_weights, query_weights.data), count)
        return (1 - LAMBDA) * (1 - overlap / (2 - overlap)) + LAMBDA * squares[count:, :count] / scale[:count]


def _squares(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.maximum(2 - 2 * a @ b.T, 1e-12)  # above an image's distance from itself


def _nearest(squares: np.ndarray) -> np.ndarray:
    """Returns the K1 + 1 nearest columns of each row, in order."""
    count = min(K1 + 1, squares.shape[1])
    blocks = (squares[start : start + BLOCK] for start in range(0, len(squares), BLOCK))
    columns = np.concatenate([np.argpartition(block, count - 1, axis=1)[:, :count].copy() for block in blocks])
    order = np.take_along_axis(squares, columns, 1).argsort(axis=1)
    return np.take_along_axis(columns, order, 1)


def _adjacency(nearest: np.ndarray) -> sparse.csr_array:
    count, width = nearest.shape
    return sparse.csr_array(
        (np.ones(nearest.size, np.float32), nearest.ravel(), np.arange(count + 1) * width), (count, count)
    )


def _reciprocal(nearest: np.ndarray) -> sparse.csr_array:
    """Keeps the neighbours that are each other's (Eq. 3)."""
    forward = _adjacency(nearest.copy())
    return forward.multiply(forward.T).tocsr()

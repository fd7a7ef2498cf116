"""Decision trees as plain arrays, which can be saved and scored without the library that grew them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from phenoloom.runtime.arrays import Array
from phenoloom.runtime.errors import InputError
from phenoloom.runtime.kernels import inlined, kernel

LEAF = -1


@dataclass(frozen=True)
class Trees:
    """An ensemble that predicts the sum of one leaf's `value` from each tree.

    Every array but `size` has an entry for each node, tree after tree. A tree numbers its nodes from 0, its
    root, and a child comes after its parent.
    """

    size: Array  # nodes in each tree
    left: Array  # LEAF at a leaf
    right: Array
    feature: Array
    threshold: Array  # a value at or below it goes left
    missing_left: Array
    cover: Array  # the weight of the training rows that reached the node
    value: Array

    def arrays(self) -> dict[str, Array]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def first(self, count: int) -> Trees:
        """The first trees alone: for boosting, the model after that many rounds."""
        nodes = self.size[:count].sum()
        return Trees(
            **{name: array[: count if name == "size" else nodes] for name, array in self.arrays().items()}
        )

    def levels(self) -> Iterator[tuple[Array, Array]]:
        """From the roots down: the nodes that split, and their children as a left and a right row."""
        nodes = roots = np.cumsum(self.size) - self.size
        root = np.repeat(roots, self.size)
        while len(parents := nodes[self.left[nodes] != LEAF]):
            children = root[parents] + np.array([self.left[parents], self.right[parents]])
            yield parents, children
            nodes = children.ravel()

    def blurred(self, step: int, shrinkage: float = 0) -> Trees:
        """Nearly the same trees, in which no node's value and cover give its number of cases.

        A split's effect is shrunk by cover / (cover + shrinkage) (Agarwal et al., 2022), so that a leaf blends
        its ancestors. Only leaves keep a value, of five binary digits, and their covers are multiples of `step`.
        """
        levels, value = list(self.levels()), self.value.copy()
        for parents, children in levels if shrinkage else ():
            kept = self.cover[parents] / (self.cover[parents] + shrinkage)
            value[children] = value[parents] + kept * (self.value[children] - self.value[parents])
        cover = step * np.maximum(1, np.round(self.cover / step))
        for parents, children in reversed(levels):
            cover[parents], value[parents] = cover[children].sum(axis=0), 0
        digits, exponent = np.frexp(value)
        return replace(self, cover=cover, value=np.ldexp(np.round(32 * digits) / 32, exponent))

    def predict(self, X: Array) -> Array:
        totals = np.zeros(len(X))
        _add_leaves(
            np.ascontiguousarray(X, dtype=np.float32),
            *(self.size, self.left, self.right, self.feature, self.threshold, self.missing_left, self.value),
            totals,
        )
        return totals

    def is_sound(self, features: int) -> bool:
        """Whether the arrays are trees over this many features. The kernels check no bounds."""
        arrays = self.arrays()
        if any(array.ndim != 1 or array.dtype != _TYPES[name] for name, array in arrays.items()):
            return False
        del arrays["size"]
        if np.any(self.size < 1) or any(len(array) != self.size.sum() for array in arrays.values()):
            return False
        root = np.repeat(np.cumsum(self.size) - self.size, self.size)
        inner = np.flatnonzero(self.left != LEAF)
        parents, children = np.tile(inner, 2), np.concatenate([self.left[inner], self.right[inner]])
        return bool(
            np.all(
                (children > parents - root[parents]) & (children < np.repeat(self.size, self.size)[parents])
            )
            and len(np.unique(children + root[parents])) == len(children)
            and np.all((self.feature[inner] >= 0) & (self.feature[inner] < features))
        )


_TYPES: dict[str, np.dtype[Any]] = {
    **dict.fromkeys(("size", "left", "right", "feature"), np.dtype(np.int32)),
    **dict.fromkeys(("threshold", "cover", "value"), np.dtype(np.float64)),
    "missing_left": np.dtype(np.bool_),
}


def single_tree(**nodes: Any) -> Trees:
    arrays = {"size": [len(nodes["left"])], **nodes}
    return Trees(**{name: np.array(array, dtype=_TYPES[name]) for name, array in arrays.items()})


def _sum(ensembles: Sequence[Trees]) -> Trees:
    return Trees(**{name: np.concatenate([getattr(each, name) for each in ensembles]) for name in _TYPES})


def average(ensembles: Sequence[Trees]) -> Trees:
    """One ensemble that predicts the mean of several."""
    total = _sum(ensembles)
    return replace(total, value=total.value / len(ensembles))


def from_forest(forest: Any) -> Trees:
    """A fitted scikit-learn forest or tree. A classifier's value is the second class's probability."""
    grown = [getattr(tree, "tree_", None) for tree in getattr(forest, "estimators_", [forest])]
    if any(tree is None for tree in grown) or hasattr(forest, "estimator_weights_"):
        raise InputError(f"A fitted random forest or decision tree is needed, not {type(forest).__name__}.")
    return average([_from_grown(tree, hasattr(forest, "classes_")) for tree in grown])


def _from_grown(tree: Any, classifies: bool) -> Trees:
    if tree.value.shape[1:] != (1, 2 if classifies else 1):
        raise InputError("The forest must predict one number, or one label with exactly two classes.")
    return single_tree(
        left=tree.children_left,
        right=tree.children_right,
        feature=tree.feature,
        threshold=tree.threshold,
        missing_left=tree.missing_go_to_left,
        cover=tree.weighted_n_node_samples,
        value=tree.value[:, 0, -1],
    )


def from_booster(booster: Any, min_leaf: int) -> Trees:
    """A LightGBM booster on numeric features, without any split that leaves fewer than `min_leaf` rows.

    LightGBM's own `min_data_in_leaf` is no guarantee: it estimates counts from the loss's curvature.
    """
    trees = []
    for tree in booster.dump_model()["tree_info"]:
        nodes: list[dict[str, Any]] = []
        _flatten(tree["tree_structure"], min_leaf, nodes)
        trees.append(single_tree(**{name: [node[name] for node in nodes] for name in nodes[0]}))
    return _sum(trees)


def _rows(node: dict[str, Any]) -> int:
    return int(node.get("internal_count") or node.get("leaf_count", 1))


def _flatten(node: dict[str, Any], min_leaf: int, nodes: list[dict[str, Any]]) -> int:
    """Append a subtree's nodes, and return its root's number."""
    if "split_feature" in node:
        small, large = sorted((node["left_child"], node["right_child"]), key=_rows)
        if _rows(small) < min_leaf and "split_feature" in large:
            return _flatten(large, min_leaf, nodes)
    number = len(nodes)
    flat = {"left": LEAF, "right": LEAF, "feature": 0, "threshold": 0.0, "missing_left": False}
    nodes.append(flat | {"cover": _rows(node), "value": node.get("leaf_value", node.get("internal_value"))})
    if "split_feature" in node and _rows(small) >= min_leaf:
        nodes[number].update(
            feature=node["split_feature"],
            threshold=node["threshold"],
            missing_left=node["default_left"],
            left=_flatten(node["left_child"], min_leaf, nodes),
            right=_flatten(node["right_child"], min_leaf, nodes),
        )
        # A dropped split takes its few rows with it, so that they cannot be had by subtraction.
        nodes[number]["cover"] = sum(nodes[nodes[number][side]]["cover"] for side in ("left", "right"))
    return number


@inlined
def goes_left(value: float, threshold: float, missing_left: bool) -> bool:
    return (value <= threshold) | (missing_left & (value != value))


@kernel
def _add_leaves(
    X: Array,
    size: Array,
    left: Array,
    right: Array,
    feature: Array,
    threshold: Array,
    missing_left: Array,
    value: Array,
    totals: Array,
) -> None:
    root = 0
    for nodes in size:
        for row in range(len(X)):
            node = root
            while left[node] != LEAF:
                to_left = goes_left(X[row, feature[node]], threshold[node], missing_left[node])
                node = root + (left[node] if to_left else right[node])
            totals[row] += value[node]
        root += nodes

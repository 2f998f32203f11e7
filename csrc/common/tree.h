// Reading a box's class from a class tree (YOLO9000). Only the groups on the way to the answer are ever computed.
#pragma once

#include "decode.h"

namespace yolo {

// The softmax of one group of siblings.
struct Shares {
  int32_t best;  // the node with the largest value, and the first of equals
  float largest;
  double sum;
};

template <class Element>
YOLO_SHARED Shares shares_of(const Slot<Element>& slot, const TreeNode& member) {
  Shares shares{member.first, -INFINITY, 0};
  for (int k = member.first; k < member.end; ++k) {
    const float raw = slot.raw_class(k);
    if (raw > shares.largest) shares.best = k, shares.largest = raw;
  }
  for (int k = member.first; k < member.end; ++k) shares.sum += softmax_term<uint64_t, double>(slot.raw_class(k), shares.largest);
  return shares;
}

struct ScoredClass {
  int32_t class_id;
  float score;
};

// `groups(node)` gives the Shares of a node's group, and may remember them.
template <class Element, class Groups>
class TreeReader {
 public:
  YOLO_SHARED TreeReader(const Head& head, const Slot<Element>& slot, Groups groups)
      : tree_(head.tree), map_(reinterpret_cast<const int32_t*>(head.tree.nodes + head.classes)), slot_(slot), groups_(groups) {}

  // Calls `add` with each ScoredClass that passes, for a box whose objectness does.
  template <class Add>
  YOLO_SHARED void read(float objectness, float conf, bool best_class, Add add) const {
    ScoredClass best{0, 0};
    if (tree_.mapped == 0) best = tree_.hier < 0 ? last_above_half() : descend(objectness);
    for (int32_t id = 0; id < tree_.mapped; ++id) {
      const float score = static_cast<float>(along_path(map_[id], objectness, conf * 0.99999));
      if (!passes(score, conf)) continue;
      if (!best_class) add(ScoredClass{id, score});
      else if (score > best.score) best = {id, score};
    }
    if (passes(best.score, conf)) add(best);
  }

 private:
  // `factor` times a node's absolute probability, or less than `floor` as soon as that is sure.
  YOLO_SHARED double along_path(int32_t node, double factor, double floor) const {
    for (; node >= 0 && factor >= floor; node = tree_.nodes[node].parent) {
      const Shares shares = groups_(node);
      factor *= softmax_term<uint64_t, double>(slot_.raw_class(node), shares.largest) / shares.sum;
    }
    return factor;
  }

  // AlexeyAB's get_region_boxes. At most one node of a group exceeds a half, so the search follows one path, and
  // forks only where a file splits one parent's children into several groups.
  YOLO_SHARED ScoredClass last_above_half() const {
    ScoredClass last{-1, 0};
    double parent = 1;
    for (int32_t group = tree_.last_roots; group >= 0;) {
      const Shares shares = groups_(group);
      const double own = parent / shares.sum;
      if (static_cast<float>(own) > 0.5f) {
        if (shares.best > last.class_id) last = {shares.best, static_cast<float>(own)};
        if (tree_.nodes[shares.best].children >= 0) {
          group = tree_.nodes[shares.best].children, parent = own;
          continue;
        }
      }
      while (group >= 0 && tree_.nodes[group].earlier < 0) group = tree_.nodes[group].parent;
      if (group >= 0) group = tree_.nodes[group].earlier, parent = along_path(tree_.nodes[group].parent, 1, 0);
    }
    return last;
  }

  // pjreddie's hierarchy_top_prediction, which multiplies absolute probabilities together.
  YOLO_SHARED ScoredClass descend(float objectness) const {
    double absolute = 1, product = 1;
    for (int32_t group = 0;;) {
      const Shares shares = groups_(group);
      if (group == 0 && !is_finite(shares.sum)) return {0, 0};
      absolute /= shares.sum, product *= absolute;
      if (!(static_cast<float>(product) > tree_.hier)) return {group == 0 ? shares.best : tree_.nodes[group].parent, objectness};
      group = tree_.nodes[shares.best].children;
      if (group < 0) return {shares.best, objectness};
    }
  }

  const Tree& tree_;
  const int32_t* map_;
  const Slot<Element>& slot_;
  Groups groups_;
};

}  // namespace yolo

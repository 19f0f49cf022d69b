#include "ir/expressions.h"

namespace ingot {

Indices expressions(const Node& node) {
  Indices all = node.shape;
  const auto add = [&](const Indices& more) { all.insert(all.end(), more.begin(), more.end()); };
  const auto add_access = [&](const Access& access) {
    add(access.coordinates);
    add(access.guards);
  };
  if (const auto* iota = node.as<node::Iota>()) all.push_back(iota->value);
  if (const auto* view = node.as<node::View>()) add_access(view->access);
  if (const auto* gather = node.as<node::Gather>()) add_access(gather->access);
  if (const auto* scatter = node.as<node::Scatter>()) add_access(scatter->access);
  if (const auto* reduce = node.as<node::Reduce>()) {
    add_access(reduce->access);
    add(reduce->extents);
  }
  if (const auto* contract = node.as<node::Contract>()) {
    add_access(contract->left);
    add_access(contract->right);
    add(contract->extents);
  }
  if (const auto* attention = node.as<node::Attention>()) {
    for (const Access& access : attention->accesses) add_access(access);
    add(attention->extents);
  }
  if (const auto* loop = node.as<node::Loop>()) {
    all.push_back(loop->trips);
    for (const NodeId id : loop->body->ids()) add(expressions((*loop->body)[id]));
  }
  return all;
}

}  // namespace ingot

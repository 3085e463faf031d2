//! Cohorts and their ClusterQueues, and how much of the whole each queue may take.

use std::collections::BTreeMap;
use std::iter::successors;

use itertools::Itertools;

use crate::model::api::{ByFlavor, ClusterQueue, Quantity, ResourceGroup, ResourceQuota};
use crate::model::cache::Cache;

/// Every tree of cohorts. A queue in no cohort is a tree by itself. A queue whose cohorts form a
/// cycle is in no tree.
pub struct Forest<'a> {
    trees: Vec<Tree<'a>>,
    /// By ClusterQueue, the index of its tree.
    homes: BTreeMap<&'a str, usize>,
}

/// Each node comes after its parent.
#[derive(Clone)]
pub struct Tree<'a>(Vec<Node<'a>>);

#[derive(Clone, Default)]
struct Node<'a> {
    name: &'a str,
    /// `None` if the node is a cohort.
    queue: Option<&'a ClusterQueue>,
    parent: Option<usize>,
    groups: &'a [ResourceGroup],
    used: ByFlavor,
}

/// What one queue may take of one resource in one flavor.
#[derive(Default)]
pub struct Room {
    /// What is free now. This is negative where more is admitted than there is quota for.
    pub free: Quantity,
    /// What would be free if nothing were in use.
    pub capacity: Quantity,
    /// What is free without borrowing, then by borrowing only within the queue's cohort, and so on
    /// up to the root.
    pub within: Vec<Quantity>,
}

/// A node's quota and usage, including what its children pass up.
#[derive(Clone, Copy)]
struct Balance {
    quota: Quantity,
    /// The part of the quota that its lending limit keeps from its parent.
    kept: Quantity,
    used: Quantity,
}

impl Balance {
    fn kept_and_unused(self) -> Quantity {
        (self.kept - self.used).max(Quantity::ZERO)
    }

    fn used_of_parent(self) -> Quantity {
        (self.used - self.kept).max(Quantity::ZERO)
    }
}

impl<'a> Node<'a> {
    fn for_queue(queue: &'a ClusterQueue) -> Self {
        Self {
            name: &queue.meta.name,
            queue: Some(queue),
            groups: &queue.spec.resource_groups,
            ..Self::default()
        }
    }

    fn quota(&self, flavor: &str, resource: &str) -> Option<&'a ResourceQuota> {
        self.groups.iter().find_map(|group| group.quota(flavor, resource))
    }
}

impl<'a> Forest<'a> {
    /// The cached queues and cohorts, with nothing charged to them yet.
    pub fn new(cache: &'a Cache) -> Self {
        let cohorts = cache.catalog.cohorts().map(|(name, cohort)| {
            let node = Node { name, groups: &cohort.resource_groups, ..Node::default() };
            (cohort.parent_name.as_str(), node)
        });
        let queues = cache.cluster_queues().sorted_by_key(|queue| &queue.meta.name);
        let queues = queues.map(|queue| (queue.spec.cohort_name.as_str(), Node::for_queue(queue)));
        let mut children: BTreeMap<&str, Vec<Node>> = BTreeMap::new();
        for (parent, node) in cohorts.chain(queues) {
            children.entry(parent).or_default().push(node);
        }

        let mut roots = children.remove("").unwrap_or_default();
        let declared: BTreeMap<_, _> = cache.catalog.cohorts().collect();
        let only_named = children.keys().filter(|name| !declared.contains_key(*name));
        roots.extend(only_named.map(|name| Node { name, ..Node::default() }));

        let mut forest = Self { trees: Vec::new(), homes: BTreeMap::new() };
        for root in roots {
            let mut nodes = vec![root];
            let mut index = 0;
            while let Some(node) = nodes.get(index) {
                if node.queue.is_some() {
                    forest.homes.insert(node.name, forest.trees.len());
                } else if let Some(below) = children.remove(node.name) {
                    nodes
                        .extend(below.into_iter().map(|node| Node { parent: Some(index), ..node }));
                }
                index += 1;
            }
            forest.trees.push(Tree(nodes));
        }
        forest
    }

    pub fn trees(&self) -> &[Tree<'a>] {
        &self.trees
    }

    pub fn tree(&self, queue: &str) -> Option<&Tree<'a>> {
        self.trees.get(*self.homes.get(queue)?)
    }

    pub fn charge(&mut self, queue: &str, amounts: &ByFlavor) {
        if let Some(tree) = self.homes.get(queue).and_then(|index| self.trees.get_mut(*index)) {
            tree.charge(queue, amounts);
        }
    }
}

impl<'a> Tree<'a> {
    /// The queue's nominal quota, as if it had no cohort.
    pub fn alone(queue: &'a ClusterQueue) -> Self {
        Self(vec![Node::for_queue(queue)])
    }

    pub fn queues(&self) -> impl Iterator<Item = &'a ClusterQueue> {
        self.0.iter().filter_map(|node| node.queue)
    }

    /// Each cohort's name, nominal quota and usage. Both include everything under the cohort.
    pub fn cohorts(&self) -> impl Iterator<Item = (&'a str, ByFlavor, ByFlavor)> {
        self.0.iter().enumerate().filter(|(_, node)| node.queue.is_none()).map(|(top, cohort)| {
            let is_under = |index: &usize| self.path(Some(*index)).contains(&top);
            let under = (top..self.0.len()).filter(is_under).map(|index| &self.0[index]);
            let quota = under.clone().flat_map(|node| node.groups).map(ResourceGroup::nominal);
            (cohort.name, quota.sum(), under.map(|node| node.used.clone()).sum())
        })
    }

    fn find(&self, queue: &str) -> Option<usize> {
        self.0.iter().position(|node| node.queue.is_some() && node.name == queue)
    }

    /// The indexes of the nodes from `start` up to the root.
    fn path(&self, start: Option<usize>) -> impl Iterator<Item = usize> {
        successors(start, |index| self.0[*index].parent)
    }

    pub fn used(&self, queue: &str) -> ByFlavor {
        self.find(queue).map(|index| self.0[index].used.clone()).unwrap_or_default()
    }

    pub fn charge(&mut self, queue: &str, amounts: &ByFlavor) {
        if let Some(index) = self.find(queue) {
            self.0[index].used.add(amounts);
        }
    }

    pub fn give_back(&mut self, queue: &str, amounts: &ByFlavor) {
        if let Some(index) = self.find(queue) {
            self.0[index].used = self.0[index].used.beyond(amounts);
        }
    }

    pub fn room(&self, queue: &str, flavor: &str, resource: &str) -> Room {
        self.room_beside(queue, flavor, resource, |_| true)
    }

    /// The room there would be if only the queues that `stays` picks used any quota.
    pub fn room_beside(
        &self,
        queue: &str,
        flavor: &str,
        resource: &str,
        stays: impl Fn(&str) -> bool,
    ) -> Room {
        let balances = self.balances(flavor, resource, stays);
        let path = self.path(self.find(queue)).collect_vec();
        let Some((root, below)) = path.split_last() else { return Room::default() };
        let Balance { quota, used, .. } = balances[*root];
        let mut room = Room { free: quota - used, capacity: quota, within: Vec::new() };
        for &index in below.iter().rev() {
            let own = balances[index];
            room.free = room.free + own.kept_and_unused();
            room.capacity = room.capacity + own.kept;
            if let Some(limit) =
                self.0[index].quota(flavor, resource).and_then(|q| q.borrowing_limit)
            {
                room.free = room.free.min(own.quota + limit - own.used);
                room.capacity = room.capacity.min(own.quota + limit);
            }
        }
        let mut kept_below = Quantity::ZERO;
        for own in path.iter().map(|index| balances[*index]) {
            room.within.push(kept_below + own.quota - own.used);
            kept_below = kept_below + own.kept_and_unused();
        }
        room
    }

    fn balances(&self, flavor: &str, resource: &str, stays: impl Fn(&str) -> bool) -> Vec<Balance> {
        let own = |node: &Node| Balance {
            quota: node.quota(flavor, resource).map_or(Quantity::ZERO, |quota| quota.nominal_quota),
            kept: Quantity::ZERO,
            used: if stays(node.name) { node.used.get(flavor, resource) } else { Quantity::ZERO },
        };
        let mut all = self.0.iter().map(own).collect_vec();
        for (index, node) in self.0.iter().enumerate().rev() {
            if let Some(limit) = node.quota(flavor, resource).and_then(|quota| quota.lending_limit)
            {
                all[index].kept = (all[index].quota - limit).max(Quantity::ZERO);
            }
            let child = all[index];
            if let Some(parent) = node.parent.map(|parent| &mut all[parent]) {
                parent.quota = parent.quota + child.quota - child.kept;
                parent.used = parent.used + child.used_of_parent();
            }
        }
        all
    }
}

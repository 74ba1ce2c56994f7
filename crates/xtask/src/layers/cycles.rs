//! Finds cycles in a directed graph.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

type ModuleGraph = BTreeMap<String, BTreeSet<String>>;

/// Short cycles that together include every node that is on any cycle. Each ends with its first node.
pub fn find(graph: &ModuleGraph) -> Vec<Vec<&str>> {
    let mut cycles: Vec<Vec<&str>> = Vec::new();
    for node in graph.keys() {
        let is_reported = cycles.iter().flatten().any(|reported| reported == node);
        if !is_reported && let Some(cycle) = shortest_cycle(graph, node) {
            cycles.push(cycle);
        }
    }
    cycles
}

fn shortest_cycle<'a>(graph: &'a ModuleGraph, start: &'a str) -> Option<Vec<&'a str>> {
    let mut visited = BTreeSet::new();
    let mut paths = VecDeque::from([vec![start]]);
    while let Some(path) = paths.pop_front() {
        for next in graph.get(*path.last()?).into_iter().flatten() {
            let mut longer = path.clone();
            longer.push(next);
            if next == start {
                return Some(longer);
            }
            if visited.insert(next) {
                paths.push_back(longer);
            }
        }
    }
    None
}

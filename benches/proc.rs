//! What Linux says of a process.

use serde_json::Value;

fn field(text: &str, name: &str) -> f64 {
    text.lines()
        .filter(|line| line.contains(name))
        .map(|line| line.split_whitespace().nth(1).unwrap().parse::<f64>().unwrap())
        .sum()
}

/// Context switches, over all threads.
pub fn wake_ups(pids: &[Value]) -> f64 {
    let threads =
        pids.iter().flat_map(|pid| std::fs::read_dir(format!("/proc/{pid}/task")).unwrap());
    threads
        .map(|thread| {
            field(
                &std::fs::read_to_string(thread.unwrap().path().join("status")).unwrap(),
                "ctxt_switches:",
            )
        })
        .sum()
}

/// The sum of the fields with this name, in `smaps_rollup` and `status`.
pub fn mebibytes(pids: &[Value], name: &str) -> f64 {
    let files = pids
        .iter()
        .flat_map(|pid| ["smaps_rollup", "status"].map(|file| format!("/proc/{pid}/{file}")));
    files.map(|file| field(&std::fs::read_to_string(file).unwrap(), name) / 1024.0).sum()
}

pub fn descriptors(pid: &Value) -> usize {
    std::fs::read_dir(format!("/proc/{pid}/fd")).unwrap().count()
}

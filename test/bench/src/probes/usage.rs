//! What a process uses, from `/proc`.

use std::collections::HashMap;
use std::fs;
use std::time::Duration;

use machinist_harness::Process;

const TICK: Duration = Duration::from_millis(10);

/// In bytes.
pub(crate) struct Memory {
    pub(crate) resident: f64,
    pub(crate) anonymous: f64,
    pub(crate) peak: f64,
}

impl Memory {
    pub(crate) fn of(process: &Process) -> Self {
        assert_eq!(process.exit_status(), None, "a measured process has ended");
        let status = fs::read_to_string(format!("/proc/{}/status", process.pid())).unwrap();
        let field = |name: &str| {
            let line = status.lines().find_map(|line| line.strip_prefix(name)).expect(name);
            line.trim_end_matches("kB").trim().parse::<f64>().unwrap() * 1024.0
        };
        Self { resident: field("VmRSS:"), anonymous: field("RssAnon:"), peak: field("VmHWM:") }
    }
}

/// User and system time since the meter started.
#[derive(Default)]
pub(crate) struct CpuMeter {
    pid: u32,
    ticks: u32,
    threads: HashMap<String, Duration>,
}

impl CpuMeter {
    pub(crate) fn start(process: &Process) -> Self {
        let pid = process.pid();
        Self { pid, ticks: ticks(pid), threads: threads(pid) }
    }

    pub(crate) fn since_birth(process: &Process) -> Self {
        Self { pid: process.pid(), ..Self::default() }
    }

    /// The CPU time so far. The threads' clocks are exact, but vanish with their threads. The
    /// process's clock includes ended threads, but rounds user and system time to a tick.
    pub(crate) fn read(&self) -> Duration {
        let living = threads(self.pid)
            .into_iter()
            .map(|(id, now)| now - self.threads.get(&id).copied().unwrap_or_default())
            .sum();
        let all = TICK * (ticks(self.pid) - self.ticks);
        if all > living + TICK * 2 { all } else { living }
    }
}

fn ticks(pid: u32) -> u32 {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
    let after_name = stat.rsplit_once(") ").unwrap().1;
    after_name.split(' ').skip(11).take(2).map(|ticks| ticks.parse::<u32>().unwrap()).sum()
}

fn threads(pid: u32) -> HashMap<String, Duration> {
    let clock = |thread: fs::DirEntry| {
        let stat = fs::read_to_string(thread.path().join("schedstat")).ok()?;
        let nanoseconds = stat.split(' ').next()?.parse().ok()?;
        Some((thread.file_name().into_string().ok()?, Duration::from_nanos(nanoseconds)))
    };
    fs::read_dir(format!("/proc/{pid}/task")).unwrap().flatten().filter_map(clock).collect()
}

/// How many connections are open to `host`, which is a port on loopback.
pub(crate) fn connections_to(host: &str) -> usize {
    let port: u16 = host.rsplit_once(':').unwrap().1.parse().unwrap();
    let established = format!(":{port:04X} 01 ");
    fs::read_to_string("/proc/net/tcp").unwrap().matches(&established).count()
}

use std::{
    io::{BufRead, BufReader, Write},
    path::PathBuf,
    process::{Child, Command, Stdio},
    sync::mpsc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

pub const TOLLGATE: &str = env!("CARGO_BIN_EXE_tollgate");

pub fn cluster_dir() -> PathBuf {
    std::env::var_os("CLUSTER_DIR").expect("run these tests with e2e/run").into()
}

#[derive(Debug)]
pub struct Output {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.code, 0, "{}{}", self.stdout, self.stderr);
        self.stdout
    }

    /// What a command that succeeded wrote to standard error.
    #[track_caller]
    pub fn warnings(self) -> String {
        assert_eq!(self.code, 0, "{}", self.stderr);
        self.stderr
    }

    #[track_caller]
    pub fn refusal(self) -> String {
        assert_ne!(self.code, 0, "it succeeded: {}", self.stdout);
        self.stderr
    }

    pub fn result(self) -> Result<String, String> {
        if self.code == 0 { Ok(self.stdout) } else { Err(self.stderr) }
    }
}

/// Splits `line` at spaces, except within single quotes.
pub fn command(line: &str) -> Command {
    let state = cluster_dir().join(format!("state-{}", std::process::id()));
    let parts = line.split('\'').enumerate();
    let mut words =
        parts.flat_map(|(index, part)| if index % 2 == 1 { vec![part] } else { part.split_whitespace().collect() });
    let mut command = Command::new(words.next().unwrap());
    command.args(words).env("XDG_STATE_HOME", state);
    command
}

pub fn run(line: &str) -> Output {
    pipe(line, "")
}

pub fn pipe(line: &str, input: &str) -> Output {
    let child = command(line).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
    let mut child = child.unwrap_or_else(|error| panic!("cannot run {line}: {error}"));
    let mut stdin = child.stdin.take().unwrap();
    let output = std::thread::scope(|scope| {
        scope.spawn(move || stdin.write_all(input.as_bytes()));
        child.wait_with_output().unwrap()
    });
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Output { code: output.status.code().unwrap_or(-1), stdout: text(output.stdout), stderr: text(output.stderr) }
}

/// A process that ends with the test.
pub struct Background {
    pub child: Child,
    lines: Mutex<mpsc::Receiver<String>>,
    passed_over: Vec<String>,
}

impl Background {
    pub fn start(line: &str) -> Self {
        Self::spawn(&mut command(line))
    }

    pub fn spawn(command: &mut Command) -> Self {
        let child = command.stdout(Stdio::piped()).spawn();
        let mut child = child.unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
        let ((sender, lines), stdout) = (mpsc::channel(), BufReader::new(child.stdout.take().unwrap()));
        std::thread::spawn(move || stdout.lines().map_while(Result::ok).try_for_each(|line| sender.send(line)));
        Self { child, lines: lines.into(), passed_over: Vec::new() }
    }

    /// The next line of output that contains `part`. The limit only ends a test that has failed.
    #[track_caller]
    pub fn line_with(&mut self, part: &str) -> String {
        let deadline = Instant::now() + Duration::from_secs(180);
        while let Ok(line) = self.lines.get_mut().recv_timeout(deadline - Instant::now()) {
            if line.contains(part) {
                return line;
            }
            self.passed_over.push(line);
        }
        panic!("it never printed {part:?}, but {:?}", &self.passed_over[self.passed_over.len().saturating_sub(10)..])
    }

    /// As `line_with`, for a line that may have come before others that were read.
    #[track_caller]
    pub fn any_line_with(&mut self, part: &str) -> String {
        let earlier = self.passed_over.iter().find(|line| line.contains(part)).cloned();
        earlier.unwrap_or_else(|| self.line_with(part))
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// Stops a program of the cluster for as long as this lives.
pub struct Paused(&'static str);

impl Paused {
    pub fn new(program: &'static str) -> Self {
        run(&format!("e2e/cluster signal STOP {program}")).ok();
        Self(program)
    }
}

impl Drop for Paused {
    fn drop(&mut self) {
        run(&format!("e2e/cluster signal CONT {}", self.0));
    }
}

/// Kills the container that has this `containerID` in its pod's status.
pub fn kill_container(id: &str) {
    let socket = cluster_dir().join("containerd.sock");
    let id = id.trim_start_matches("containerd://");
    run(&format!("ctr -a {} -n k8s.io tasks kill -s SIGKILL {id}", socket.display())).ok();
}

/// Installs stand-ins for another project's CRDs.
pub fn install_crds(project: &str) {
    let path = format!("e2e/crds/{project}.yaml");
    run(&format!("kubectl apply --server-side -f {path}")).ok();
    super::eventually("established CRDs", || {
        run(&format!("kubectl wait --for condition=Established -f {path}")).result()
    });
}

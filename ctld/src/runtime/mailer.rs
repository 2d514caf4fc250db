//! Runs `MailProg`, on a thread of its own so that a slow mail system delays nothing else.

mod letter;

use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use crane_model::{Hook, MailTypes, Printable, mail_addresses};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use tokio::sync::mpsc::{Receiver, Sender, channel};
use tokio::task::JoinSet;
use tracing::warn;

use self::letter::Letter;
use crate::core::Mail;
use crate::store::History;

/// How many programs run at once.
const LANES: u64 = 4;
/// How many mails may wait in each lane.
const BACKLOG: usize = 10_000;

pub(crate) struct Mailer {
    lanes: Vec<Sender<Box<Mail>>>,
}

impl Mailer {
    pub(crate) fn start(history: Arc<dyn History>) -> std::io::Result<Self> {
        let (lanes, queues): (Vec<_>, Vec<_>) = (0..LANES).map(|_| channel(BACKLOG)).unzip();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let serve = async move {
            let lanes = queues.into_iter().map(|queue| serve(queue, history.clone()));
            lanes.collect::<JoinSet<()>>().join_all().await;
        };
        std::thread::Builder::new()
            .name("mailer".to_owned())
            .spawn(move || runtime.block_on(serve))?;
        Ok(Self { lanes })
    }

    /// A job or an array always has the same lane, so its mails keep their order.
    pub(crate) fn post(&self, mail: Mail) {
        let job = mail.job.family();
        if self.lanes[(job.0 % LANES) as usize].try_send(Box::new(mail)).is_err() {
            warn!(%job, "dropping a mail, because too many are waiting for MailProg");
        }
    }
}

async fn serve(mut queue: Receiver<Box<Mail>>, history: Arc<dyn History>) {
    while let Some(mail) = queue.recv().await {
        if let Err(error) = deliver(&mail, history.clone()).await {
            warn!(job = %mail.job.id, "cannot send mail: {error:#}");
        }
    }
}

async fn deliver(mail: &Mail, history: Arc<dyn History>) -> anyhow::Result<()> {
    let Mail { job, program: Hook { program, timeout }, .. } = mail;
    let runs = match job.spec.mails_as_array() && mail.occasion == MailTypes::END {
        true => {
            let array = vec![job.family()];
            tokio::task::spawn_blocking(move || history.last_runs(array)).await??.value
        }
        false => vec![job.clone()],
    };
    let Some(Letter { subject, brief }) = Letter::new(mail, &runs) else { return Ok(()) };
    let user = brief.look_up_user();
    let address = Some(&job.spec.mail_user).filter(|named| !named.is_empty()).unwrap_or(&user);

    let mut command = mail.program.command();
    command.args(["-s", &subject, &mail_addresses(address)?]);
    brief.describe_to(&mut command, &user);
    let program = Printable(program);
    let mut child = tokio::process::Command::from(command)
        .spawn()
        .with_context(|| format!("cannot run {program}"))?;
    let Ok(status) = tokio::time::timeout(*timeout, child.wait()).await else {
        child.id().map(|pid| killpg(Pid::from_raw(pid.cast_signed()), Signal::SIGKILL));
        bail!("{program} timed out after {} s", timeout.as_secs());
    };
    let status = status?;
    ensure!(status.success(), "{program} failed with {status}");
    Ok(())
}

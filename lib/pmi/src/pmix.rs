//! Hosts libpmix's server for one step, which Open MPI's ranks connect to.

mod library;

use std::collections::VecDeque;
use std::ffi::{CString, OsString};
use std::os::unix::ffi::OsStrExt;
use std::sync::{Mutex, MutexGuard, PoisonError};

use crane_model::wire::{FromPmi, PmiSetup};

use self::library::{Fence, Host, Library, Value};
use crate::supervisor::{self, Receiver};

/// Oldest first, which is the order in which crun answers.
static OPEN_FENCES: Mutex<VecDeque<Fence>> = Mutex::new(VecDeque::new());

struct Crane;

impl Host for Crane {
    fn fence(data: Vec<u8>, fence: Fence) {
        let mut open = open_fences();
        open.push_back(fence);
        supervisor::fence(data);
    }

    fn abort(rank: u32, code: i32, why: String) {
        supervisor::abort(rank, code, why);
    }
}

pub(crate) fn serve(setup: &PmiSetup, receiver: Receiver) -> anyhow::Result<()> {
    let library = Library::load()?;
    let all = crate::ranks::by_node(setup);
    let own = &all[setup.node_index as usize];
    let size = setup.layout.iter().map(|share| share.tasks).sum();
    let list = |ranks: &Vec<u32>| ranks.iter().map(u32::to_string).collect::<Vec<_>>().join(",");
    let nodes: Vec<&str> = setup.layout.iter().map(|share| share.node.as_str()).collect();
    let (name, directory) =
        (CString::new(&*setup.name)?, CString::new(setup.folder.as_os_str().as_bytes())?);
    let node = CString::new(nodes[setup.node_index as usize])?;
    let (peers, nodes) = (CString::new(list(own))?, CString::new(nodes.join(","))?);
    let placement = CString::new(all.iter().map(list).collect::<Vec<_>>().join(";"))?;

    library.start::<Crane>(&[
        (c"pmix.srvr.tmpdir", Value::Text(&directory)),
        (c"pmix.sys.tmpdir", Value::Text(&directory)),
        (c"pmix.hname", Value::Text(&node)),
    ])?;
    // The library derives each rank's node and local rank from the node map and the rank map.
    library.register_step(
        &name,
        own.len(),
        &[
            (c"pmix.jobid", Value::Text(&name)),
            (c"pmix.univ.size", Value::Count(size)),
            (c"pmix.job.size", Value::Count(size)),
            (c"pmix.max.size", Value::Count(size)),
            (c"pmix.job.napps", Value::Count(1)),
            (c"pmix.appnum", Value::Count(0)),
            (c"pmix.num.nodes", Value::Count(all.len() as u32)),
            (c"pmix.local.size", Value::Count(own.len() as u32)),
            (c"pmix.lpeers", Value::Text(&peers)),
            (c"pmix.nmap", Value::NodeMap(&nodes)),
            (c"pmix.pmap", Value::RankMap(&placement)),
            (c"pmix.tmpdir", Value::Text(&directory)),
            (c"pmix.nsdir", Value::Text(&directory)),
        ],
    )?;
    // Without this, Open MPI 4 and 5 put their shared memory files directly in /dev/shm.
    let backing = ["vader", "sm"]
        .map(|btl| format!("OMPI_MCA_btl_{btl}_backing_directory={}\0", setup.folder.display()));
    let environment = |rank| {
        anyhow::Ok(OsString::from_iter([
            library.register_rank(&name, rank)?,
            backing.concat().into(),
        ]))
    };
    let environments = own.iter().copied().map(environment).collect::<Result<_, _>>()?;
    supervisor::send(FromPmi::Ready { environments });
    Ok(receiver.each_fence(|shared| {
        let oldest = open_fences().pop_front();
        oldest.into_iter().for_each(|fence| fence.pass(shared.clone()));
    })?)
}

fn open_fences() -> MutexGuard<'static, VecDeque<Fence>> {
    OPEN_FENCES.lock().unwrap_or_else(PoisonError::into_inner)
}

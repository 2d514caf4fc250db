//! sacctmgr and sshare, as tools call them.

use crate::harness::{Cluster, assert_has};

#[test]
fn no_account_is_registered_and_none_can_be() {
    let cluster = Cluster::start();
    for line in [
        "sacctmgr -n -s list user ada format=account%256",
        "sacctmgr show assoc where user=ada -P",
        "sshare -U --format Account%256 --noheader",
    ] {
        let ran = cluster.attempt(line);
        assert_eq!((ran.code, ran.out.as_str()), (0, ""), "{line}");
        assert_has(&ran.err, "takes any name");
    }
    for line in ["sacctmgr -i add account physics", "sacctmgr list", "sacctmgr show events"] {
        assert_has(&cluster.refuse(line), "can only list accounts");
    }
}

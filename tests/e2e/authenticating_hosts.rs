//! What the controller's port and crun's do with callers who are not what they claim to be.

use crane_model::api::{CertificateRequest, JobQuery, StepSelection};
use crane_model::job::JobId;
use crane_model::node::Address;
use crane_model::step::{CrunCallback, Io};
use crane_model::wire::{Envelope, FromNode};
use crane_protos::{ApiClient, RpcError};
use crane_tls::{CONTROLLER_NAME, Credentials, JOIN_NAME, Key, dial};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio_rustls::rustls::ClientConfig;

use crate::checks::{assert_says, block_on};
use crate::harness::{Hosts, wait_until};

type Settings = std::sync::Arc<ClientConfig>;

fn settings_of(hosts: &Hosts, host: &str) -> Settings {
    Credentials::load(&hosts.on(host).dir().join("state/host.pem")).unwrap().client().unwrap()
}

/// Trusts the cluster's CA, and has no certificate.
fn anonymous(hosts: &Hosts) -> Settings {
    let token: crane_model::node::JoinToken =
        hosts.join_command.rsplit(' ').next().unwrap().parse().unwrap();
    crane_tls::join_client_config(token.authority).unwrap()
}

async fn connect(
    hosts: &Hosts,
    name: &'static str,
    settings: Settings,
) -> Result<ApiClient, RpcError> {
    let connection = dial(&hosts.address.parse().unwrap(), name, settings).await;
    ApiClient::over(connection.map_err(RpcError::Unreachable)?).await
}

#[test]
fn a_client_with_no_certificate_or_another_cas_is_refused() {
    let (hosts, others) = (Hosts::on_loopback(), Hosts::on_loopback());
    hosts.join_node("n1");
    others.join_node("n1");
    let ask = |name, settings| {
        block_on(async { connect(&hosts, name, settings).await?.query_cluster().await })
    };
    assert!(ask(CONTROLLER_NAME, settings_of(&hosts, "n1")).is_ok());

    let mut stranger = ClientConfig::clone(&anonymous(&hosts));
    stranger.client_auth_cert_resolver =
        settings_of(&others, "n1").client_auth_cert_resolver.clone();
    for (settings, why) in
        [(anonymous(&hosts), "sent no certificates"), (stranger.into(), "invalid peer certificate")]
    {
        assert!(ask(CONTROLLER_NAME, settings.clone()).is_err());
        wait_until(why, || hosts.on("head").read("../head/log/cranectld.log").contains(why));
        assert!(matches!(ask(JOIN_NAME, settings), Err(RpcError::Refused(_))));
    }
}

#[test]
fn a_host_links_only_as_itself_and_a_user_on_it_not_at_all() {
    let hosts = Hosts::on_loopback();
    let node = hosts.join_node("n1");
    hosts.join_node("n2");
    hosts.join_login("login");
    let link_as_n2 = async |mut client: ApiClient| {
        let register = Envelope::new(0, 0).next_frame(FromNode::Register("n2".parse().unwrap()));
        let linking =
            async { client.link(futures_util::stream::iter([register])).await?.next().await };
        linking.await.unwrap_err().to_string()
    };
    block_on(async {
        for (host, why) in [("n1", "is n1's, which cannot speak for n2"), ("login", "runs no jobs")]
        {
            let client = connect(&hosts, CONTROLLER_NAME, settings_of(&hosts, host)).await.unwrap();
            assert_says(&link_as_n2(client).await, &[why]);
        }
        let mut relayed = ApiClient::connect(&node.dir().join("run/craned.sock")).await.unwrap();
        let request = CertificateRequest { key: Key::generate().unwrap().public() };
        let renewal = relayed.renew(&request).await.unwrap_err().to_string();
        for refusal in [renewal, link_as_n2(relayed).await] {
            assert_says(&refusal, &["only a joined host's craned"]);
        }
    });
    assert_eq!(hosts.on("head").run("crun -w n2 echo unharmed"), "unharmed");
}

#[test]
fn crun_takes_no_connection_without_the_steps_token_which_no_query_shows() {
    let hosts = Hosts::on_loopback();
    hosts.join_node("n1");
    let head = hosts.on("head");
    let crun = head.spawn("crun bash -c 'echo >ready; await go'");
    head.wait_for_file("ready");
    block_on(async {
        let mut client = ApiClient::connect(&head.dir().join("run/cranectld.sock")).await.unwrap();
        let query = JobQuery { steps: StepSelection::All, ..JobQuery::of(JobId(1)) };
        let report = client.query_jobs(&query).await.unwrap().all().await.unwrap().remove(0);
        assert_eq!(report.job.spec.program.io, report.steps[0].spec.program.io);
        let Io::Callback(CrunCallback { address, token }) = report.job.spec.program.io else {
            panic!()
        };

        let name = crane_tls::crun_name(nix::unistd::geteuid().as_raw()).leak();
        let greet = async |address: &Address, settings| {
            let mut connection = dial(address, name, settings).await.unwrap();
            connection.write_all(&token.0).await?;
            connection.read_u8().await
        };
        assert!(greet(&address, settings_of(&hosts, "n1")).await.is_err());
        let refusal = greet(&address, anonymous(&hosts)).await.unwrap_err().to_string();
        assert_says(&refusal, &["CertificateRequired"]);
    });
    head.write("go", "go");
    assert_eq!(crun.exit_code(), 0);
}

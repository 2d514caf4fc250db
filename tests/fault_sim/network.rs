//! Connections between the nodes and the controllers.
//!
//! As on TCP, frames keep their order, and are lost only with all that follow them. Each end learns
//! of a break in its own time, so an old connection can outlast the start of a new one.

use std::time::Duration;

use crane_craned::testing::Event;
use crane_ctld::testing::runtime::{Connection, Links};
use crane_model::node::NodeName;
use crane_model::wire::{Frame, FromNode, ToNode};
use tokio::sync::mpsc::error::TryRecvError;
use tokio::sync::mpsc::unbounded_channel;

use crate::state::{ControllerId, Wire};
use crate::world::World;

const MAX_REDIAL_MILLIS: u64 = 500;

impl World {
    pub(crate) fn dial(&mut self, node: usize) {
        let is_cut_off = self.now < self.nodes[node].partitioned_until;
        let reached = self.some_controller().filter(|id| !is_cut_off && !self.is_paused(*id));
        let Some(controller) = reached else {
            let pause = self.rng.millis(10..MAX_REDIAL_MILLIS);
            return self.in_this_craned(node, pause, Self::dial);
        };
        self.nodes[node].wire = Some(self.wires.len());
        self.wires.push(Wire {
            node,
            controller,
            stalled_until: Duration::ZERO,
            is_served: true,
            link: None,
            broken_at: Duration::MAX,
            last_to_controller: self.now,
            last_to_node: self.now,
        });
        self.reconcile(node, Event::Connected);
    }

    /// The node's end closes. What it had sent may still arrive.
    pub(crate) fn hang_up(&mut self, node: usize) {
        if let Some(wire) = self.nodes[node].wire.take() {
            self.send_to_controller(wire, None);
        }
    }

    /// `None` is the end of the stream.
    pub(crate) fn send_to_controller(&mut self, wire: usize, frame: Option<Frame<FromNode>>) {
        for frame in self.maybe_duplicate(frame) {
            let arrive = move |world: &mut Self| world.arrive_at_controller(wire, frame);
            self.in_order(|world| &mut world.wires[wire].last_to_controller, arrive);
        }
    }

    fn send_to_node(&mut self, wire: usize, frame: Option<Frame<ToNode>>) {
        for frame in self.maybe_duplicate(frame) {
            let arrive = move |world: &mut Self| world.arrive_at_node(wire, frame);
            self.in_order(|world| &mut world.wires[wire].last_to_node, arrive);
        }
    }

    fn maybe_duplicate<T: Clone>(&mut self, frame: Option<T>) -> Vec<Option<T>> {
        if frame.is_none() || !self.fault_chance(25) {
            return vec![frame];
        }
        self.count("frames duplicated", ());
        vec![frame; 2]
    }

    /// Puts on each wire what its controller has sent. Returns how many the controllers have closed.
    pub(crate) fn flush_wires(&mut self) -> usize {
        let mut closed = 0;
        for wire in 0..self.wires.len() {
            while let Some((_, frames)) = &mut self.wires[wire].link {
                match frames.try_recv().map(Result::unwrap) {
                    Ok(frame) => {
                        self.check_order_is_stored(wire, &frame.body);
                        self.send_to_node(wire, Some(frame));
                    }
                    Err(TryRecvError::Empty) => break,
                    Err(TryRecvError::Disconnected) => {
                        closed += 1;
                        self.stop_serving(wire);
                    }
                }
            }
        }
        closed
    }

    /// Does what the API's task for this connection does, if the node has registered on it.
    fn on_link(&self, wire: usize, action: impl FnOnce(&Links, &NodeName, Connection)) {
        let Wire { node, controller, link, .. } = &self.wires[wire];
        if let (Some(controller), Some((connection, _))) = (self.controllers.get(controller), link)
        {
            action(&controller.parts.handle.links, &self.nodes[*node].name, *connection);
        }
    }

    pub(crate) fn close_link(&self, wire: usize) {
        self.on_link(wire, Links::close);
    }

    /// When a frame that cannot pass now is tried again. It is the earlier of the two times, so that
    /// no frame overtakes one that is already waiting.
    fn blocked_until(&self, wire: usize) -> Option<Duration> {
        let Wire { node, stalled_until, .. } = self.wires[wire];
        let ends = [self.nodes[node].partitioned_until, stalled_until];
        ends.into_iter().filter(|end| self.now < *end).min()
    }

    fn arrive_at_controller(&mut self, wire: usize, frame: Option<Frame<FromNode>>) {
        if let Some(until) = self.blocked_until(wire) {
            return self.at(until, move |world| world.arrive_at_controller(wire, frame));
        }
        let Wire { node, controller, is_served, broken_at, .. } = self.wires[wire];
        let name = self.nodes[node].name.clone();
        match frame {
            None => self.close_link(wire),
            Some(_) if !is_served || broken_at <= self.now => return self.count("frames lost", ()),
            Some(_) if self.wires[wire].link.is_none() => {
                let (outgoing, frames) = unbounded_channel();
                let links = &self.controllers[&controller].parts.handle.links;
                self.wires[wire].link = Some((links.open(name, outgoing), frames));
            }
            Some(frame) => {
                self.count("frames to the controller", (controller, &name, &frame.body));
                self.on_link(wire, |links, node, connection| {
                    links.receive(node, connection, frame)
                });
            }
        }
        self.flush_wires();
        self.wake_threads(controller);
    }

    fn arrive_at_node(&mut self, wire: usize, frame: Option<Frame<ToNode>>) {
        if let Some(until) = self.blocked_until(wire) {
            return self.at(until, move |world| world.arrive_at_node(wire, frame));
        }
        let Wire { node, controller, broken_at, .. } = self.wires[wire];
        let is_current = self.nodes[node].wire == Some(wire);
        match frame {
            Some(_) if !is_current || broken_at <= self.now => self.count("frames lost", ()),
            Some(frame) => {
                self.count("frames to nodes", (self.nodes[node].name.clone(), &frame.body));
                if controller != self.leader && matches!(frame.body, ToNode::Order(_)) {
                    self.count("orders taken from a deposed leader", controller);
                }
                self.check_capabilities(node, &frame.body);
                self.reconcile(node, Event::Received(frame));
            }
            None => self.give_up_on(wire),
        }
    }

    /// The node drops the connection, if it still has it, and makes another.
    fn give_up_on(&mut self, wire: usize) {
        let node = self.wires[wire].node;
        if self.nodes[node].wire == Some(wire) {
            self.redial(node);
            self.reconcile(node, Event::Disconnected);
        }
    }

    pub(crate) fn redial(&mut self, node: usize) {
        self.hang_up(node);
        // Otherwise a node that can reach only a deposed leader would take up most of the run.
        let backs_off = self.controllers.keys().all(|id| *id < self.nodes[node].newest_controller);
        let pause = if backs_off { self.rng.millis(10..MAX_REDIAL_MILLIS) } else { self.delay() };
        self.in_this_craned(node, pause, Self::dial);
    }

    fn stop_serving(&mut self, wire: usize) {
        if std::mem::take(&mut self.wires[wire].is_served) {
            self.wires[wire].link = None;
            self.send_to_node(wire, None);
        }
    }

    fn wires_of(&self, controller: ControllerId) -> Vec<usize> {
        let wires = self.wires.iter().enumerate();
        wires.filter(|(_, it)| it.controller == controller && it.is_served).map(|it| it.0).collect()
    }

    /// The controller has died, with some of its last frames unsent.
    pub(crate) fn reset_wires(&mut self, controller: ControllerId) {
        for wire in self.wires_of(controller) {
            let last_frame = self.now + self.rng.millis(0..8);
            self.wires[wire].broken_at = last_frame.min(self.wires[wire].broken_at);
            self.stop_serving(wire);
        }
    }

    /// The controller has been paused. Each node may notice its silence before it wakes.
    pub(crate) fn stall_wires(&mut self, controller: ControllerId, until: Duration) {
        for wire in self.wires_of(controller) {
            self.wires[wire].stalled_until = until;
            let node_notices = self.now + self.outage();
            if node_notices < until {
                self.at(node_notices, move |world| world.give_up_on(wire));
            }
        }
    }

    pub(crate) fn break_wire(&mut self, node: usize) {
        let Some(wire) = self.nodes[node].wire else { return };
        self.count("connections broken", self.nodes[node].name.clone());
        self.wires[wire].broken_at = self.now;
        let (controller_notices, node_notices) = (self.outage(), self.outage());
        self.after(controller_notices, move |world| world.send_to_controller(wire, None));
        self.after(node_notices, move |world| world.send_to_node(wire, None));
    }

    /// Frames wait until the partition ends, and the controller may give up before that.
    pub(crate) fn partition(&mut self, node: usize) {
        if self.now <= self.nodes[node].partitioned_until {
            return;
        }
        let outage = self.outage();
        self.count("partitions", (self.nodes[node].name.clone(), outage));
        self.nodes[node].partitioned_until = self.now + outage;
        let timeout = self.config.node_settings.timeout.filter(|timeout| *timeout < outage);
        let Some((wire, timeout)) = self.nodes[node].wire.zip(timeout) else { return };
        self.after(timeout, move |world| {
            world.on_link(wire, Links::time_out);
            world.flush_wires();
            world.wake_threads(world.wires[wire].controller);
        });
    }
}

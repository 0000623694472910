"""Lets Baton and the peers take turns on one shape and one type of weights."""

import logging
import time
from argparse import Namespace
from dataclasses import astuple, dataclass

import client
import gguf_file
import host
import targets
from limits import Probe
from peer import CHOICES, Peer, Settings, describe_settings
from report import Footprint
from results import Cell, Results
from search import Best, Search
from servers import Baton, version
from workload import STANDARD_SIZES, WARM_UP, Shape, Work

log = logging.getLogger(__name__)

# Long enough for one side's threads to stop spinning before the other is timed.
SETTLE_SECONDS = 0.2
# A peer below this share of the fastest in the search or a first round has no more turns.
CONTENDING_SHARE = 0.75
# Decode steps, chosen so that a run takes seconds on two cores.
STEPS = {
    "small": {"one": 96, "long": 64, "many": 32},
    "1B": {"one": 32, "long": 24, "many": 16},
}

# For each phase, the peers that take turns and their settings.
Contenders = dict[str, dict[Peer, Settings]]


@dataclass(frozen=True)
class Contest:
    """The cells of one shape and one column."""

    args: Namespace
    peers: list[Peer]
    probe: Probe
    results: Results
    shape: Shape
    column: str

    def run(self, kinds: list[str]) -> Footprint:
        """Saves the cells of each kind of work, and returns what the worker took."""
        args = self.args
        model = gguf_file.ensure(self.shape, self._weights, args.cache)
        no_reuse = ("--set", "kv_cache_config.enable_block_reuse=false")
        with Baton(args.baton, str(model)).serve(args.threads, *no_reuse) as baton:
            client.measure(baton.port, WARM_UP, self.shape.vocabulary)
            for kind in kinds:
                self._compare(baton.port, kind)
            peak = host.peak_memory_bytes(baton.pid)
        kv_tokens = max(w.streams * w.tokens_per_stream for w in map(self._work, kinds))
        return Footprint(
            f"{self.shape.name}, random {self._weights.upper()} weights",
            [baton.ready_seconds],
            peak,
            model.stat().st_size,
            kv_tokens * self.shape.kv_bytes_per_token,
        )

    @property
    def _weights(self) -> str:
        is_quantized = self.column != "16-bit"
        return self.column.lower() if is_quantized else str(self.args.baton_weights)

    def _work(self, kind: str) -> Work:
        args = self.args
        if kind == "prefill":
            return Work(1, args.prefill_tokens, 0, ("prefill",))
        steps = args.steps or STEPS[self.shape.name][kind]
        if kind == "long":
            return Work(1, args.long_tokens, steps, ("prefill", "decode"))
        streams = 1 if kind == "one" else args.streams
        return Work(streams, args.stream_prompt_tokens, steps, ("decode",))

    def _compare(self, port: int, kind: str) -> None:
        work = self._work(kind)
        log.info("%s, %s, %s", self.shape.name, self.column, work)
        found = {peer: self._search(peer, kind) for peer in self.peers}
        cells = {phase: self._cell(kind, phase) for phase in work.phases}
        contenders = {
            phase: _shortlist(cell, {peer: found[peer][phase] for peer in self.peers})
            for phase, cell in cells.items()
        }
        pairs = self.args.pairs
        while any(targets.needs_another_pair(c, pairs) for c in cells.values()):
            self._round(port, work, cells, contenders)
            for phase, cell in cells.items():
                sides = {"Baton": cell.baton, **cell.peers, "limit": cell.limits}
                log.info(
                    "  %s", ", ".join(f"{k} {v[-1]:.1f}" for k, v in sides.items())
                )
                if len(cell.baton) == 1:
                    first = {p: cell.peers[p.name][0] for p in contenders[phase]}
                    _drop_outpaced(cell, contenders[phase], first)
                self.results.put(cell)
        for peer in self.peers:
            peer.unload()

    def _search(self, peer: Peer, kind: str) -> dict[str, Best]:
        choices = {name: tuple(getattr(self.args, name)) for name in CHOICES}
        if self.column != "16-bit":
            choices["weights"] = (self._weights,)
        search = Search(peer, self.shape, choices, self.results)
        if kind == "long":
            return search.long(*map(self._work, ("long", "prefill", "one")))
        return search.short(self._work(kind))

    def _cell(self, kind: str, phase: str) -> Cell:
        sizes = STANDARD_SIZES[kind].items()
        return Cell(
            self.shape.name,
            self.column,
            row=f"long-{phase}" if kind == "long" else kind,
            work=str(self._work(kind)),
            is_standard=all(getattr(self.args, k) == size for k, size in sizes),
            baton_build=version(self.args.baton),
            settings={"Baton": f"weights {self._weights}"},
        )

    def _round(
        self, port: int, work: Work, cells: dict[str, Cell], contenders: Contenders
    ) -> None:
        """Runs a peer once for both phases, unless they want different settings."""
        theirs = {}
        for turn in (turn for peers in contenders.values() for turn in peers.items()):
            if turn not in theirs:
                time.sleep(SETTLE_SECONDS)
                theirs[turn] = turn[0].measure(self.shape, work, turn[1])
        time.sleep(SETTLE_SECONDS)
        ours = client.measure(port, work, self.shape.vocabulary)
        time.sleep(SETTLE_SECONDS)
        limits = self.probe.measure()
        for phase, cell in cells.items():
            cell.baton.append(ours[phase])
            for peer, settings in contenders[phase].items():
                cell.peers[peer.name].append(theirs[peer, settings][phase])
            limit = limits.tokens_per_second(self.shape, self.column, work, phase)
            cell.limits.append(limit)
            cell.machine.append(list(astuple(limits)))


def _shortlist(cell: Cell, found: dict[Peer, Best]) -> dict[Peer, Settings]:
    """Returns the peers that could be the fastest, and notes all of them in cell."""
    for peer, best in found.items():
        cell.settings[peer.name] = describe_settings(peer, best.settings)
        cell.peers[peer.name] = []
    contenders = {peer: best.settings for peer, best in found.items()}
    rates = {peer: best.rate for peer, best in found.items() if best.rate is not None}
    _drop_outpaced(cell, contenders, rates)
    return contenders


def _drop_outpaced(
    cell: Cell, contenders: dict[Peer, Settings], rates: dict[Peer, float]
) -> None:
    """Ends the turns of each peer whose rate is far behind the best of rates."""
    floor = CONTENDING_SHARE * max(rates.values(), default=0)
    for peer, rate in rates.items():
        if rate < floor:
            cell.outpaced[peer.name] = rate
            del cell.peers[peer.name], contenders[peer]

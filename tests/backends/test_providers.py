"""QiskitBackend on each maker's own classes, over services that are simulated in this process."""

import json
import shutil
import socket
import uuid
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.primitives import BackendSamplerV2, StatevectorSampler
from qiskit.providers import JobStatus
from qiskit.providers.fake_provider import GenericBackendV2
from qiskit.quantum_info import Statevector
from qiskit.result import Result
from qiskit_ibm_runtime import RuntimeJobV2
from qiskit_ibm_runtime.api.exceptions import RequestsApiError
from qiskit_ibm_runtime.exceptions import IBMRuntimeError, RuntimeJobNotFound

import ketlearn as kl
from ketlearn.errors import DeviceError, LimitError

pytestmark = pytest.mark.filterwarnings("ignore:Transpiler default", "ignore:.*has no QubitProperties")

SHOTS = 2000
ROWS = np.array([[np.pi, np.pi, 0], [np.pi, 0, 0], [0.7, -2.0, 9.0]])
ORDER = [2, 0, 1]


@pytest.fixture(autouse=True)
def offline_in_an_empty_folder(tmp_path, monkeypatch):
    def refuse(*_, **__):
        pytest.fail("A test tried to reach the network.")

    monkeypatch.setattr(socket.socket, "connect", refuse)
    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    monkeypatch.chdir(tmp_path)


def circuit():
    c = kl.feature_maps.angle(3).cnot(0, 2)
    return c.rxx(-2 * c.weights(), 1, 2)


def measure(device, readout=None, **settings):
    backend = kl.QiskitBackend(device, SHOTS, run="a", **settings)
    return kl.compile(circuit(), readout or kl.Probs(ORDER), backend)(ROWS, 2.9)


def assert_right(measured, readout=None):
    exact = kl.compile(circuit(), readout or kl.Probs(ORDER))(ROWS, 2.9)
    np.testing.assert_allclose(measured, exact, atol=5 / np.sqrt(SHOTS))


def job_ids():
    return [json.loads(line)["id"] for line in Path("ketlearn-runs/a/jobs.jsonl").read_text().splitlines()]


def chances(qc):
    """By the number that all qubits spell, qubit 0 the low bit."""
    return Statevector(qc.remove_final_measurements(inplace=False)).probabilities()


def samples(qc, shots):
    """Each shot's value of every qubit."""
    drawn = np.random.default_rng(0).choice(2**qc.num_qubits, shots, p=chances(qc))
    return drawn[:, None] >> np.arange(qc.num_qubits) & 1


class Service:
    """Holds jobs by id. While `fault` is set, asking after any of them raises it."""

    def __init__(self):
        self.jobs, self.fault = {}, None

    def add(self, job):
        self.jobs[name := str(uuid.uuid4())] = job
        return name

    def get(self, name):
        if self.fault:
            raise self.fault
        if str(name) not in self.jobs:
            raise self.not_found()
        return self.jobs[str(name)]


# Each form of result, without any provider

FORMS = {
    "hexadecimal counts": lambda shots: {"counts": Counter(hex(int(s, 2)) for s in shots)},
    "binary counts": lambda shots: {"counts": Counter(shots), "memory": None},
    "binary counts and memory": lambda shots: {"counts": Counter(shots), "memory": shots},
    "hexadecimal counts, binary memory": lambda shots: FORMS["hexadecimal counts"](shots) | {"memory": shots},
    "only memory": lambda shots: {"memory": [f"{s[0]} {s[1:]}" for s in shots]},
    "counts rounded down": lambda shots: {"counts": Counter(shots[1:])},
    "counts rounded up": lambda shots: {"counts": Counter(shots + shots[:2])},
}


class Plain(Service):
    def __init__(self, form=FORMS["binary counts"]):
        super().__init__()
        self.form = form

    def not_found(self):
        return type("NotFoundError", (Exception,), {})()

    def device(service, n_qubits=3):
        class Device(GenericBackendV2):
            def run(self, circuits, shots):
                drawn = StatevectorSampler(seed=0).run(circuits, shots=shots).result()
                data = [service.form(each.join_data().get_bitstrings()) for each in drawn]
                results = [{"shots": shots, "success": True, "data": each} for each in data]
                about = {"backend_name": "", "backend_version": "", "job_id": "", "success": True}
                return self.retrieve_job(service.add(Result.from_dict(about | {"results": results})))

            def retrieve_job(self, name):
                return SimpleNamespace(
                    job_id=lambda: name, status=lambda: JobStatus.DONE, result=lambda: service.get(name)
                )

            options = None

        return Device(n_qubits, noise_info=False, seed=0)


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_result_is_read(form):
    measured = measure(Plain(FORMS[form]).device())
    assert_right(measured)
    np.testing.assert_allclose(measured.sum(axis=1), 1)


def test_outcomes_wider_than_a_byte():
    backend = kl.QiskitBackend(Plain().device(10), 3)
    assert kl.counts(kl.compile(kl.Circuit(10).x(0).x(1).x(8), kl.Probs(), backend)) == [{"1100000010": 3}]


@pytest.mark.parametrize("data", [{}, {"counts": {"101": SHOTS // 2}}, {"counts": {"1000": SHOTS}}])
def test_unusable_results_are_an_error_and_are_asked_for_again(data):
    service = Plain(lambda shots: data)
    with pytest.raises(DeviceError, match="it gave"):
        measure(service.device())
    service.form = FORMS["binary counts"]
    assert_right(measure(service.device()))


def test_jobs_of_bound_circuits_stay_small():
    deep = kl.feature_maps.angle(2) + kl.ansatze.strongly_entangling(2, 100)
    for asked, most in (circuit(), 1000), (deep, 150_000 // 600):
        text = kl.compile(asked, kl.Probs(), kl.QiskitBackend(Plain().device(), 10)).explain()
        assert 0 < int(text.split("up to ")[1].split()[0].replace(",", "")) <= most


# The makers


class IonQ(Service):
    """Stands in for IonQClient."""

    def __init__(self, monkeypatch, kind="IonQQPUBackend", gateset="qis"):
        super().__init__()
        self.package = pytest.importorskip("qiskit_ionq", reason="qiskit-ionq is not installed")
        self.kind, self.gateset, self.status = kind, gateset, "completed"
        monkeypatch.setattr(self.package.ionq_backend, "get_n_qubits", lambda name: 4)  # it asks IonQ

    def not_found(self):
        return self.package.exceptions.IonQAPIError("", 404, {}, "", "Not Found")

    def device(self):
        device = getattr(self.package.ionq_backend, self.kind)(None, gateset=self.gateset)
        device._client = self
        return device

    def submit_job(self, job):
        sent = json.loads(self.package.helpers.qiskit_to_ionq(job.circuit, job.backend(), job._passed_args))
        found = [{str(k): p for k, p in enumerate(chances(qc).tolist()) if p > 1e-9} for qc in job.circuit]
        return {"id": self.add((sent, found, self.status))}

    def retrieve_job(self, name):
        sent, found, status = self.get(name)
        stats = {"circuits": len(found), "qubits": sent["input"]["qubits"]}
        results = {"probabilities": {"url": name}}
        return {"status": status, "metadata": sent["metadata"], "stats": stats, "results": results}

    def get_results(self, results_url, **_):
        return {f"child {k}": each for k, each in enumerate(self.get(results_url)[1])}


class IQM(Service):
    """Stands in for the executor and the storage behind IQMClient."""

    def __init__(self, monkeypatch):
        super().__init__()
        self.package = pytest.importorskip("iqm.qiskit_iqm", reason="iqm-client is not installed")
        self.architecture = self.package.IQMFakeAdonis().architecture
        self.client = SimpleNamespace(quantum_computer="adonis")

    def not_found(self):
        from exa.common.errors.iqm_error import NotFoundError

        return NotFoundError("")

    def device(self):
        from iqm.iqm_client import IQMClient

        return self.package.IQMBackend(IQMClient(executor=self, storage=self))

    def get_dynamic_quantum_architecture(self, name):
        return self.architecture

    def submit_job(self, definition, **_):
        from iqm.iqm_client import CircuitJobTracker

        return CircuitJobTracker(job_data=self._data(self.add(definition)), _executor=self)

    def _data(self, name):
        from iqm.station_control.interface.models.jobs_new import JobData

        return JobData(id=name, type="circuit", status="completed")

    def get_job(self, name):
        self.get(name)
        return self._data(name)

    def get_job_payload(self, name, **_):
        return self.get(name)

    def get_artifact_measurements(self, name):
        return [self._measurements(each, self.get(name).shots) for each in self.get(name).circuits]

    def _measurements(self, sent, shots):
        qc, keys = QuantumCircuit(len(self.architecture.qubits)), {}
        for step in sent.instructions:
            qubits = [self.architecture.qubits.index(q) for q in step.locus]
            if step.name == "measure":
                keys[step.args["key"]] = qubits
            elif step.name == "prx":
                qc.r(step.args["angle"], step.args["phase"], *qubits)
            elif step.name != "barrier":
                getattr(qc, step.name)(*qubits)
        return {key: samples(qc, shots)[:, qubits].tolist() for key, qubits in keys.items()}


class AQT(Service):
    """Stands in for the HTTP client and the connector behind CloudResource."""

    def __init__(self, monkeypatch):
        super().__init__()
        pytest.importorskip("qiskit_aqt_provider", reason="qiskit-aqt-provider is not installed")
        monkeypatch.setattr("aqt_connector.fetch_job_state", lambda app, name: self.get(name))

    def not_found(self):
        from aqt_connector.exceptions import JobNotFoundError

        return JobNotFoundError()

    def device(self):
        from qiskit_aqt_provider._cloud.resource import CloudResource

        return CloudResource(None, self, "workspace", SimpleNamespace(id="ibex", available_qubits=4))

    def post(self, path, json):
        from aqt_connector.models.arnica.response_bodies.jobs import RRFinished
        from httpx import Request, Response

        result = {k: self._shots(each) for k, each in enumerate(json["payload"]["circuits"])}
        job = {"job_id": self.add(RRFinished(result=result)), "resource_id": "ibex", "workspace_id": ""}
        body = {"job": job, "response": {"status": "queued"}}
        return Response(200, json=body, request=Request("POST", path))

    def _shots(self, sent):
        qc = QuantumCircuit(sent["number_of_qubits"])
        for step in sent["quantum_circuit"][:-1]:
            angles = [np.pi * step[name] for name in ("theta", "phi") if name in step]
            getattr(qc, step["operation"].lower())(*angles, *step.get("qubits", [step.get("qubit")]))
        return samples(qc, sent["repetitions"]).tolist()


MAKERS = {
    "no provider": lambda monkeypatch: Plain(),
    "IonQ": IonQ,
    "IonQ's simulator": lambda monkeypatch: IonQ(monkeypatch, "IonQSimulatorBackend"),
    "IonQ's native gates": lambda monkeypatch: IonQ(monkeypatch, gateset="native"),
    "IQM": IQM,
    "AQT": AQT,
}


@pytest.fixture(params=MAKERS)
def service(request, monkeypatch):
    return MAKERS[request.param](monkeypatch)


@pytest.mark.parametrize("readout", [None, [kl.Z(0), kl.Z(1), kl.Y(2) + kl.X(1) @ kl.X(2)]])
def test_values_are_right_and_jobs_have_the_makers_ids(service, readout):
    assert_right(measure(service.device(), readout, job_size=2), readout)
    assert job_ids() == list(service.jobs) and len(service.jobs) > 1


def test_qiskits_generic_sampler_is_not_trusted_with_the_results(service):
    device = service.device()
    assert_right(measure(device, sampler=BackendSamplerV2(backend=device)))


def interrupt(service):
    service.fault = KeyboardInterrupt()
    with pytest.raises(KeyboardInterrupt):
        measure(service.device())
    service.fault = None


def test_a_job_is_picked_up_after_a_restart_and_a_passing_fault(service):
    interrupt(service)
    service.fault = ConnectionError()
    with pytest.raises(DeviceError):
        measure(service.device())
    service.fault = None
    assert_right(measure(service.device()))
    assert len(service.jobs) == len(job_ids()) == 1


def test_a_job_that_the_service_lost_is_sent_again(service):
    interrupt(service)
    service.jobs.clear()
    assert_right(measure(service.device()))
    assert job_ids()[1:] == list(service.jobs)


def test_a_job_that_failed_at_ionq_is_sent_again(monkeypatch):
    service = IonQ(monkeypatch)
    service.status = "failed"
    with pytest.raises(DeviceError, match="IonQJobFailureError"):
        measure(service.device())
    service.status = "completed"
    assert_right(measure(service.device()))


def test_aqts_limits(monkeypatch):
    service = AQT(monkeypatch)
    with pytest.raises(LimitError, match="at most 2,000 shots"):
        kl.compile(circuit(), kl.Z(0), kl.QiskitBackend(service.device(), 2001))
    kl.compile(circuit(), kl.Z(0), kl.QiskitBackend(service.device(), 1))(np.ones((51, 3)), 0.1)
    assert [len(job.result) for job in service.jobs.values()] == [50, 1]


def test_aqts_own_sampler_and_simulator(monkeypatch):
    device = AQT(monkeypatch).device()
    from qiskit_aqt_provider._offline_sim.provider import OfflineSimulatorProvider
    from qiskit_aqt_provider.primitives import AQTSampler

    assert_right(measure(device, sampler=AQTSampler(backend=device)))
    assert_right(measure(OfflineSimulatorProvider().ideal(), seed=0))


@pytest.mark.parametrize("name", ["IQMFakeAdonis", "IQMFakeDeneb"])  # the second has a resonator
def test_iqms_fake_devices(name):
    device = getattr(pytest.importorskip("iqm.qiskit_iqm", reason="iqm-client is not installed"), name)()
    f = kl.compile(circuit(), kl.Probs(ORDER), kl.QiskitBackend(device, 200))
    assert f(ROWS[:2], 0.0).argmax(axis=1).tolist() == [0b111, 0b110]


# IBM


class IBM(Service):
    """A sampler, the service that finds its jobs, and the client behind them."""

    empty = False

    def not_found(self):
        return RequestsApiError("", 404)

    def device(self):
        device = GenericBackendV2(3, noise_info=False, seed=0)
        device.service = self
        return device

    def run(self, pubs, shots):
        return self._job(self.add(None if self.empty else StatevectorSampler(seed=0).run(pubs, shots=shots)))

    def _job(self, name):
        decoder = SimpleNamespace(decode=lambda job: job.result(), is_applicable=lambda job: True)
        return RuntimeJobV2(None, self, name, "sampler", self, result_decoder=decoder)

    def job(self, name):
        if name not in self.jobs:
            raise RuntimeJobNotFound(name)
        return self._job(name)

    def job_get(self, job_id):
        self.get(job_id)
        return {"state": {"status": "Completed"}}

    def job_results(self, job_id):
        return self.get(job_id)


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize("trouble", ["deleted", "empty", "network"])
def test_ibm_is_paid_again_only_for_a_lost_job(trouble, restart):
    def compiled():
        backend = kl.QiskitBackend(ibm.device(), SHOTS, run="a", sampler=ibm)
        return kl.compile(circuit(), kl.Probs(ORDER), backend)

    ibm = IBM()
    ibm.empty, f = trouble == "empty", compiled()
    for ibm.fault in RequestsApiError("", 503), IBMRuntimeError(""), FileNotFoundError():
        with pytest.raises(DeviceError):
            (compiled() if restart else f)(ROWS, 2.9)
    assert len(job_ids()) == 1
    ibm.fault, ibm.empty = None, False
    if trouble == "deleted":
        ibm.jobs.clear()
    assert_right((compiled() if restart else f)(ROWS, 2.9))
    assert len(job_ids()) == (1 if trouble == "network" else 2)


def test_a_new_job_without_results_fails_and_is_not_repeated_unasked():
    ibm = IBM()
    ibm.empty = True
    with pytest.raises(DeviceError, match="it gave no results"):
        measure(ibm.device(), sampler=ibm)
    assert len(ibm.jobs) == 1


# Journals of version 0.1.0, whose last job was still in flight


def old_journal(name):
    shutil.copytree(Path(__file__).parent / "journals" / name, "ketlearn-runs/a")


def test_an_old_journal_replays():
    old_journal("generic")
    service, before = Plain(), job_ids()
    assert_right(measure(service.device(), job_size=2))
    assert job_ids() == before + list(service.jobs)
    assert [len(result.results) for result in service.jobs.values()] == [1]


def test_bits_that_an_old_journal_misread_are_not_replayed(monkeypatch):
    old_journal("ionq")
    device = IonQ(monkeypatch, "IonQSimulatorBackend").device()
    assert_right(measure(device, job_size=2))
    assert kl.QiskitBackend(device, run="a").spent == 2 * len(ROWS) * SHOTS

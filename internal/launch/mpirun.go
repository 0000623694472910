package launch

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"sync"
	"syscall"

	"baton/internal/config"
)

// WorkerFlag is the hidden flag of disaggregated_mpi_worker with which [Run]
// gives each rank its worker's number. The file is then that worker's alone.
const WorkerFlag = "mpi_worker_number"

// mpirunSettings keep the ranks on this machine, however many they are, and leave their cores to [machine.share].
var mpirunSettings = []string{
	"HYDRA_RMK=user", "OMPI_MCA_btl=^tcp",
	"OMPI_MCA_hwloc_base_binding_policy=none", "OMPI_MCA_rmaps_base_oversubscribe=1",
	"PRTE_MCA_hwloc_default_binding_policy=none", "PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe",
}

// usesMPI says that the workers must be ranks of one job.
func usesMPI(workers []worker) bool {
	return slices.ContainsFunc(workers, func(w worker) bool { return w.options.Transceiver.Backend == config.BackendMPI })
}

// A job is one mpirun. A launcher passes no files on to its ranks, so each opens
// its options, its log and its lifeline through this process's folder in /proc.
type job struct {
	args []string
	// lent are the files that the ranks open, and logs those that they write to.
	lent, logs []*os.File
}

// startJob starts all workers under mpirun, and returns a child for each. None is
// started again, since a job cannot take in a new rank.
func (g *group) startJob(workers []worker) (_ []*child, err error) {
	mpirun, err := exec.LookPath("mpirun")
	if err != nil {
		return nil, errors.New("cache_transceiver_config.backend MPI needs mpirun on PATH: install MPICH (apt install mpich, or conda-forge's mpich), or choose the backend DEFAULT")
	}
	theirs, lifeline, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	j := &job{lent: []*os.File{theirs}}
	defer func() {
		if err != nil {
			closeFiles(slices.Concat(j.lent, j.logs, []*os.File{lifeline}))
		}
	}()
	thisMachine().share(workers)
	for i, w := range workers {
		if err := j.add(i, w, g.logLevel); err != nil {
			return nil, fmt.Errorf("start %s: %w", w.name, err)
		}
	}
	cmd := exec.Command(mpirun, j.args...)
	cmd.Env = append(slices.Clone(mpirunSettings), os.Environ()...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if cmd.Stdout, err = j.addLog(); err != nil {
		return nil, err
	}
	cmd.Stderr = cmd.Stdout
	if err := cmd.Start(); err != nil {
		return nil, fmt.Errorf("start mpirun: %w", err)
	}
	var children []*child
	exited := make(chan struct{})
	for _, w := range append(slices.Clip(workers), worker{name: "mpirun"}) {
		children = append(children, &child{name: w.name, cmd: cmd, lifeline: lifeline, log: g.log, ready: make(chan struct{}), exited: exited})
	}
	g.children = append(g.children, children...)
	g.log.Info("[mpirun] started", "pid", cmd.Process.Pid)
	go func() {
		j.follow(cmd, children, lifeline)
		g.fail(jobError(children))
		close(exited)
	}()
	return children[:len(workers)], nil
}

// add puts a worker's ranks on the command line.
func (j *job) add(number int, w worker, logLevel string) error {
	program, err := os.Executable()
	if err != nil {
		return err
	}
	options, err := j.addOptions(w.options)
	if err != nil {
		return err
	}
	log, err := j.addLog()
	if err != nil {
		return err
	}
	if number > 0 {
		j.args = append(j.args, ":")
	}
	script := fmt.Sprintf(`exec "$0" "$@" <%s >%s 2>&1 %d<%s`, inProc(options), inProc(log), lifelineFD, inProc(j.lent[0]))
	j.args = append(j.args, "-n", strconv.Itoa(w.options.Ranks()), "sh", "-c", script, program,
		"disaggregated_mpi_worker", "--config", "-", "--log_level", logLevel, "--"+SupervisedFlag, "--"+WorkerFlag, strconv.Itoa(number))
	return nil
}

// addOptions returns a file with no name that holds a worker's YAML.
func (j *job) addOptions(options config.Worker) (*os.File, error) {
	yaml, err := config.Marshal(options)
	if err != nil {
		return nil, err
	}
	file, err := os.CreateTemp("", "baton-")
	if err != nil {
		return nil, err
	}
	j.lent = append(j.lent, file)
	if err := os.Remove(file.Name()); err != nil {
		return nil, err
	}
	_, err = file.Write(yaml)
	return file, err
}

// addLog returns the end of a new log that is written to.
func (j *job) addLog() (*os.File, error) {
	ours, theirs, err := os.Pipe()
	if err == nil {
		j.logs, j.lent = append(j.logs, ours), append(j.lent, theirs)
	}
	return theirs, err
}

// follow passes on the children's logs until mpirun and all ranks have ended.
func (j *job) follow(mpirun *exec.Cmd, children []*child, lifeline *os.File) {
	var following sync.WaitGroup
	for i, c := range children {
		following.Go(func() { c.follow(j.logs[i]) })
	}
	_ = mpirun.Wait() // the outcome is in ProcessState
	closeFiles(append(j.lent, lifeline))
	following.Wait()
	closeFiles(j.logs)
}

// jobError is the error of a worker that said why it failed, or else of mpirun, which is last.
func jobError(children []*child) error {
	for _, c := range children {
		if c.failure != "" {
			return c.exitError()
		}
	}
	return fmt.Errorf("%w; one rank's end ends an MPI job, so everything was stopped", children[len(children)-1].exitError())
}

func inProc(file *os.File) string {
	return fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), file.Fd())
}

func closeFiles(files []*os.File) {
	for _, file := range files {
		_ = file.Close() // nothing was buffered
	}
}

package mpi

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"unsafe"

	"baton/internal/native"
)

// An abi is a loaded library's functions, and the constants in which MPICH and Open MPI differ.
type abi struct {
	version string
	// runExitHandlers is the C library's __cxa_finalize, if MPI is MPICH.
	runExitHandlers native.Func

	initThread, finalize, errorString, setErrhandler native.Func
	commRank, commSize, commSplit                    native.Func
	iallgather, ibarrier, isend, irecv, iprobe       native.Func
	test, cancel, getCount                           native.Func

	world, byteType, errorsReturn uintptr
	anySource                     int32
	// sourceAt is the index of the source in a status; the tag follows it.
	sourceAt int
}

// search prefers the library that belongs to the launcher, since no other can join its job.
func search() native.Search {
	mpich, openMPI := []string{"libmpi.so.12", "libmpich.so.12"}, []string{"libmpi.so.40"}
	s := native.Search{
		Title: "MPI", Variable: "BATON_MPI_LIBRARY", Files: append(mpich, openMPI...), Folders: native.Prefixes("lib", "mpirun"),
		Remedy: "install MPICH (apt install mpich, or conda-forge's mpich) or Open MPI",
	}
	switch {
	case os.Getenv("OMPI_COMM_WORLD_SIZE") != "":
		s.Files = openMPI
	case os.Getenv("MPI_LOCALRANKID") != "":
		s.Files = mpich
	case os.Getenv("PMIX_RANK") != "":
		s.Files = append(openMPI, mpich...)
	}
	return s
}

func loadABI() (*abi, error) {
	library, err := search().Open()
	if err != nil {
		return nil, err
	}
	a := new(abi)
	var getVersion native.Func
	err = library.Bind("MPI_", map[string]*native.Func{
		"Get_library_version": &getVersion, "Init_thread": &a.initThread, "Finalize": &a.finalize,
		"Error_string": &a.errorString, "Comm_set_errhandler": &a.setErrhandler,
		"Comm_rank": &a.commRank, "Comm_size": &a.commSize, "Comm_split": &a.commSplit,
		"Iallgather": &a.iallgather, "Ibarrier": &a.ibarrier, "Isend": &a.isend, "Irecv": &a.irecv, "Iprobe": &a.iprobe,
		"Test": &a.test, "Cancel": &a.cancel, "Get_count": &a.getCount,
	})
	if err != nil {
		return nil, err
	}
	var text [maxText]byte
	var length int32
	getVersion.Call(uintptr(unsafe.Pointer(&text)), uintptr(unsafe.Pointer(&length)))
	a.version = firstLine(native.String(&text[0]))
	if strings.HasPrefix(a.version, "MPICH") {
		if err := library.Bind("", map[string]*native.Func{"__cxa_finalize": &a.runExitHandlers}); err != nil {
			return nil, err
		}
	}
	return a, a.findConstants(library)
}

// maxText is the largest of the libraries' limits on a version or an error's text.
const maxText = 8192

func firstLine(text string) string {
	line, _, _ := strings.Cut(text, "\n")
	line, _, _ = strings.Cut(line, ", ")
	return strings.Join(strings.Fields(line), " ")
}

func (a *abi) findConstants(library *native.Library) error {
	if strings.Contains(library.Path, "libmpi_abi") {
		return fmt.Errorf("%s has the MPI 5 standard ABI, which Baton does not speak: use libmpi.so from the same folder", library.Path)
	}
	world, err := library.Symbol("ompi_mpi_comm_world")
	if err != nil {
		// Intel MPI, MVAPICH and Cray MPICH share MPICH's ABI.
		a.world, a.byteType, a.errorsReturn = 0x44000000, 0x4c00010d, 0x54000001
		a.anySource, a.sourceAt = -2, 2
		return nil //nolint:nilerr // the symbol's absence is the answer
	}
	byteType, byteErr := library.Symbol("ompi_mpi_byte")
	errorsReturn, handlerErr := library.Symbol("ompi_mpi_errors_return")
	a.world, a.byteType, a.errorsReturn = world, byteType, errorsReturn
	a.anySource, a.sourceAt = -1, 0
	return errors.Join(byteErr, handlerErr)
}

// check turns the result of the call named into an error.
func (a *abi) check(call string, result uintptr) error {
	if int32(result) == 0 {
		return nil
	}
	var text [maxText]byte
	var length int32
	a.errorString.Call(result, uintptr(unsafe.Pointer(&text)), uintptr(unsafe.Pointer(&length)))
	return fmt.Errorf("MPI_%s: %s", call, strings.Join(strings.Fields(native.String(&text[0])), " "))
}

// Find says why this process could not join a job, without trying to.
func Find() error {
	_, err := loadABI()
	return err
}

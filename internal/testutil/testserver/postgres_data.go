package testserver

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"sync"
)

// dataDirectory is the path of PostgreSQL's data directory, relative to the server's working directory.
const dataDirectory = "data"

// initdbArchives caches a tar archive of the output of initdb, by the directory of the executables. Extracting it
// takes a fraction of the time of initdb. Each archive is an unlinked file, which the OS frees when the process exits.
var initdbArchives = struct {
	sync.Mutex
	files map[string]*os.File
}{files: map[string]*os.File{}}

// createDataDirectory runs initdb for the first server of the process, and copies the result for the later ones.
func (p *Postgres) createDataDirectory() error {
	initdbArchives.Lock()
	defer initdbArchives.Unlock()
	if archive := initdbArchives.files[p.bin]; archive != nil {
		return extractArchive(io.NewSectionReader(archive, 0, math.MaxInt64), p.dir)
	}
	if err := p.runInitdb(); err != nil {
		return err
	}
	archive, err := createArchive(p.dir)
	if err != nil {
		return err
	}
	initdbArchives.files[p.bin] = archive
	return nil
}

func (p *Postgres) runInitdb() error {
	initdb := p.command(filepath.Join(p.bin, "initdb"), "-D", dataDirectory, "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync")
	var output bytes.Buffer
	initdb.Stdout, initdb.Stderr = &output, &output
	forkMutex.Lock()
	err := initdb.Start()
	forkMutex.Unlock()
	if err == nil {
		err = initdb.Wait()
	}
	if err != nil {
		return fmt.Errorf("initdb: %w\n%s", err, &output)
	}
	return nil
}

// createArchive returns an unlinked tar file with the contents of dir.
func createArchive(dir string) (*os.File, error) {
	file, err := os.CreateTemp("", "initdb")
	if err != nil {
		return nil, err
	}
	writer := tar.NewWriter(file)
	if err := errors.Join(os.Remove(file.Name()), writer.AddFS(os.DirFS(dir)), writer.Close()); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

// extractArchive extracts the output of createArchive into dir, with the server's user as the owner.
func extractArchive(archive io.Reader, dir string) error {
	reader := tar.NewReader(archive)
	buffer := make([]byte, 256<<10)
	for {
		header, err := reader.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		path := filepath.Join(dir, header.Name)
		if header.Typeflag == tar.TypeDir {
			err = os.Mkdir(path, 0o700)
		} else {
			err = writeFile(path, reader, buffer)
		}
		if err := errors.Join(err, chownToServerUser(path)); err != nil {
			return err
		}
	}
}

func writeFile(path string, contents io.Reader, buffer []byte) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	// The wrapper hides File.ReadFrom, which would allocate a buffer for each of about 1,000 files.
	_, err = io.CopyBuffer(struct{ io.Writer }{file}, contents, buffer)
	return errors.Join(err, file.Close())
}

func chownToServerUser(path string) error {
	if os.Geteuid() != 0 {
		return nil
	}
	return os.Chown(path, nobodyID, nobodyID)
}

// Package manifest is the one place that reads users' files.
//
// Read turns files, however they were saved, into documents. LoadPolicies goes on to default and
// validate the DevicePolicies among them, by the schema that the API server uses.
package manifest

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// MaxFileSize bounds a file, both as it is stored and in what its YAML aliases repeat.
const MaxFileSize = 4 << 20

// Stdin is the path that stands for standard input.
const Stdin = "-"

const stdinName = "standard input"

// Read returns the documents in files, in directories and on standard input. Along with any
// mistakes, Read returns the documents that could be parsed.
func Read(paths []string, stdin io.Reader) ([]Document, FileErrors) {
	return new(reader).read(paths, stdin)
}

// ReadAny is Read for files that may also be other programs' plain configuration, without apiVersion and kind.
func ReadAny(paths []string, stdin io.Reader) ([]Document, FileErrors) {
	return (&reader{bare: true}).read(paths, stdin)
}

// ParseAny is ReadAny for text that has a name, such as a value in a ConfigMap.
func ParseAny(name, text string) ([]Document, FileErrors) {
	r := reader{bare: true}
	r.stream(name, strings.NewReader(text))
	return r.documents, r.mistakes
}

func (r *reader) read(paths []string, stdin io.Reader) ([]Document, FileErrors) {
	for _, path := range paths {
		if path == Stdin {
			r.stream(stdinName, stdin)
		} else if info, err := os.Stat(path); err == nil && info.IsDir() {
			r.directory(path)
		} else {
			r.file(path)
		}
	}
	return r.documents, r.mistakes
}

type reader struct {
	// bare lets a document have neither apiVersion nor kind.
	bare      bool
	documents []Document
	mistakes  FileErrors
}

// directory reads the files that kubectl would, except hidden files, which editors leave behind.
func (r *reader) directory(dir string) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		r.unreadable(dir, err)
		return
	}
	entries = slices.DeleteFunc(entries, func(e fs.DirEntry) bool {
		return e.IsDir() || strings.HasPrefix(e.Name(), ".") ||
			!slices.Contains([]string{".yaml", ".yml", ".json"}, filepath.Ext(e.Name()))
	})
	if len(entries) == 0 {
		r.mistakes.add(Position{File: dir}, "", "the directory has no .yaml, .yml or .json file; subdirectories are not read")
	}
	for _, entry := range entries {
		r.file(filepath.Join(dir, entry.Name()))
	}
}

func (r *reader) file(path string) {
	f, err := os.Open(path)
	if err != nil {
		r.unreadable(path, err)
		return
	}
	defer f.Close()
	r.stream(path, f)
}

func (r *reader) stream(name string, in io.Reader) {
	data, err := io.ReadAll(io.LimitReader(in, MaxFileSize+1))
	switch {
	case err != nil:
		r.unreadable(name, err)
	case len(data) > MaxFileSize:
		r.mistakes.add(Position{File: name}, "", "larger than the limit of %d MiB a file; split it into several files", MaxFileSize>>20)
	default:
		r.decode(name, data)
	}
}

func (r *reader) unreadable(name string, err error) {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	r.mistakes.add(Position{File: name}, "", "cannot be read: %v", err)
}

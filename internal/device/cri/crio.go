package cri

import "riser.io/riser/internal/host"

const crioDir = "/etc/crio"

type crioFile struct {
	path string

	CRIO struct {
		Runtime struct {
			cdiSettings

			Default  string `toml:"default_runtime"`
			Runtimes map[string]struct {
				Program string `toml:"runtime_path"`
			} `toml:"runtimes"`
		} `toml:"runtime"`
	} `toml:"crio"`
}

func checkCRIO(r host.Reader) (support CDISupport, configured bool) {
	if !r.Exists(crioDir) {
		return CDISupport{}, false
	}
	files, failed, err := readCRIO(r)
	if err != nil {
		return unreadable(failed, err), true
	}
	var dirs specDirs
	for _, file := range files {
		dirs.update(file.path, file.CRIO.Runtime.cdiSettings)
	}
	return dirs.check(CDISupport{On, "it is always on"}), true
}

// readCRIO returns CRI-O's files in the order in which they apply.
func readCRIO(r host.Reader) (files []crioFile, failed string, err error) {
	for _, path := range append([]string{crioDir + "/crio.conf"}, glob(r, crioDir+"/crio.conf.d/*")...) {
		file := crioFile{path: path}
		if err := ReadTOML(r, path, &file); host.IgnoreAbsent(err) != nil {
			return nil, path, err
		}
		files = append(files, file)
	}
	return files, "", nil
}

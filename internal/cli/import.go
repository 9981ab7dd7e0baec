package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"slices"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"riser.io/riser/internal/convert"
	"riser.io/riser/internal/manifest"
)

func importCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "import (-f FILE... | --from-cluster)",
		Short: "Turn the configuration of the NVIDIA, AMD and SR-IOV operators, and of HyperShift, into Riser's",
		Long: `Prints Riser's YAML, and names on standard error each setting that was not carried over.
The exit status is 2 if one of those changes behaviour. Nothing is written to a cluster.`,
		Example: "  riser import --from-cluster > riser.yaml\n  riser plan -f riser.yaml",
	}
	var options convert.Options
	files := cmd.Flags().StringArrayP("filename", "f", nil, "a `file` or directory to read, or - for standard input")
	fromCluster := cmd.Flags().Bool("from-cluster", false, "read the objects, and the ConfigMaps that they name, from a cluster")
	cmd.Flags().StringVar(&options.SRIOVPrefix, "sriov-prefix", "", "the SR-IOV operator's resource prefix; by default that of its pods, or else openshift.io")
	kubeconfig, output := addKubeconfigFlags(cmd.Flags()), addFormatFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, more []string) error {
		onlyCluster := *fromCluster && len(more) == 0
		if len(*files) == 0 && !onlyCluster {
			return errors.New("name what to import, with -f FILE or --from-cluster")
		}
		if problems := validation.IsDNS1123Subdomain(options.SRIOVPrefix); len(problems) > 0 && cmd.Flags().Changed("sriov-prefix") {
			return fmt.Errorf("--sriov-prefix %q must be a domain, such as openshift.io", options.SRIOVPrefix)
		}
		imported, err := interruptible(cmd.Context(), func() (convert.Result, error) {
			documents, mistakes := manifest.ReadAny(slices.Concat(*files, more), cmd.InOrStdin())
			if len(mistakes) > 0 {
				return convert.Result{}, mistakes
			}
			if *fromCluster {
				live, err := readForeignConfig(cmd.Context(), kubeconfig)
				if err != nil {
					return convert.Result{}, err
				}
				documents = append(documents, live...)
			}
			return convert.Import(cmd.Context(), documents, options)
		})
		if err != nil {
			return err
		}
		return printImport(cmd, *output, imported)
	}
	return cmd
}

func printImport(cmd *cobra.Command, output format, imported convert.Result) error {
	for _, note := range imported.Notes {
		printLine(cmd.ErrOrStderr(), "%s: %s", map[bool]string{false: "note", true: "lost"}[note.Lost], note.Mistake)
	}
	if len(imported.Objects) == 0 && !imported.Lost() {
		return errors.New("found nothing to import; 'riser import --help' says whose configuration it reads")
	}
	text, err := interruptible(cmd.Context(), imported.YAML)
	if err == nil && output == formatJSON {
		list := map[string]any{"apiVersion": "v1", "kind": "List", "items": append([]json.RawMessage{}, imported.Objects...)}
		err = output.print(cmd.OutOrStdout(), result{data: list})
	} else if err == nil {
		_, err = cmd.OutOrStdout().Write(text)
	}
	if err == nil && imported.Lost() {
		return errProblems
	}
	return err
}

// readForeignConfig returns the objects that configure the other tools in a cluster.
func readForeignConfig(ctx context.Context, kubeconfig clientcmd.ClientConfig) (documents []manifest.Document, err error) {
	c, err := connect(kubeconfig)
	if err != nil {
		return nil, err
	}
	if c.client, err = client.NewWithWatch(c.config, client.Options{Log: klog.Background()}); err != nil {
		return nil, err
	}
	read := func(kind schema.GroupKind, options ...client.ListOption) error {
		q := query{plural: kind.Kind + " objects", options: options}
		mapping, err := c.client.RESTMapper().RESTMapping(kind)
		if meta.IsNoMatchError(err) {
			return nil
		} else if err != nil {
			return c.explain(q, err)
		}
		list := &unstructured.UnstructuredList{}
		list.SetGroupVersionKind(mapping.GroupVersionKind)
		q.empty = list
		var mistakes manifest.FileErrors
		_, err = c.list(ctx, q, func(object client.Object) {
			object.SetManagedFields(nil)
			text, _ := json.Marshal(object) // The object was decoded from JSON, so encoding cannot fail.
			parsed, wrong := manifest.ParseAny(path.Join(kind.Kind, object.GetNamespace(), object.GetName()), string(text))
			documents, mistakes = append(documents, parsed...), append(mistakes, wrong...)
		})
		if err == nil && len(mistakes) > 0 {
			return mistakes
		}
		return err
	}
	for _, kind := range convert.Kinds() {
		if err := read(kind); err != nil {
			return nil, err
		}
	}
	for _, name := range convert.ConfigMaps(documents) {
		if err := read(schema.GroupKind{Kind: "ConfigMap"}, client.MatchingFields{metav1.ObjectNameField: name}); err != nil {
			return nil, err
		}
	}
	if len(documents) == 0 {
		return nil, nil
	}
	// Without the DaemonSets the import still works, and says what it has to guess.
	configuration := slices.Clip(documents)
	if err := read(convert.DaemonSetKind); err != nil && !apierrors.IsForbidden(err) {
		return nil, err
	}
	return append(configuration, convert.PluginDaemonSets(configuration, documents[len(configuration):])...), nil
}

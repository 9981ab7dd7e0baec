package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/spf13/cobra"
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
		Use:   "import (-f FILE... [--chart NAME] | --from-cluster)",
		Short: "Turn the configuration of the tools that Riser replaces into Riser's policies",
		Long: `Reads how you have set up NVIDIA's or AMD's GPU Operator, NVIDIA's Network Operator, the SR-IOV
operator or their device plugins, and prints policies that do the same. It changes nothing in a cluster.

Give it the files that you keep in Git: Helm values, a Flux HelmRelease, an Argo CD Application,
an operator's own objects, or a plugin's DaemonSet and ConfigMap. Or let it read a running cluster.
A HyperShift NodePool becomes a VMNodePool.

Each setting that is not carried over gets a line on standard error. A line that starts with
"lost:" means that something would behave differently, or had to be guessed, and says what to do.
A line that starts with "note:" is for your information.

The exit status is 0 if nothing is lost, 2 if something is, and 1 if the input cannot be read.`,
		Example: `  # Import Helm values. As in Helm, a later file wins over an earlier one.
  riser import --chart gpu-operator --chart-version v25.3.2 -f values.yaml -f production.yaml > riser.yaml

  # Import a directory that has a HelmRelease or an Application in it.
  riser import -f clusters/production/gpu-operator/ > riser.yaml

  # Import what runs in the cluster, and preview the result.
  riser import --from-cluster > riser.yaml
  riser plan -f riser.yaml`,
	}
	var options convert.Options
	files := cmd.Flags().StringArrayP("filename", "f", nil, "a `file` or directory to read, or - for standard input; can be repeated")
	fromCluster := cmd.Flags().Bool("from-cluster", false, "read the configuration that is in use in a cluster")
	cmd.Flags().StringVar(&options.Chart, "chart", "", "the `name` of the chart that the values files are for: "+strings.Join(convert.Charts(), ", "))
	cmd.Flags().StringVar(&options.ChartVersion, "chart-version", "", "that chart's `version`, which decides its defaults, such as the driver's version")
	cmd.Flags().StringVar(&options.SRIOVPrefix, "sriov-prefix", "", "the `domain` before the slash in the SR-IOV operator's resource names, such as openshift.io")
	kubeconfig, output := addKubeconfigFlags(cmd.Flags()), addFormatFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, more []string) error {
		onlyCluster := *fromCluster && len(more) == 0
		if len(*files) == 0 && !onlyCluster {
			return errors.New("name what to import, with -f FILE or --from-cluster")
		}
		if problems := validation.IsDNS1123Subdomain(options.SRIOVPrefix); len(problems) > 0 && cmd.Flags().Changed("sriov-prefix") {
			return fmt.Errorf("--sriov-prefix %q must be a domain, such as openshift.io", options.SRIOVPrefix)
		}
		if err := checkChart(&options, len(*files) > 0); err != nil {
			return err
		}
		imported, err := interruptible(cmd.Context(), func() (convert.Result, error) {
			documents, mistakes := manifest.ReadAny(slices.Concat(*files, more), cmd.InOrStdin())
			if len(mistakes) > 0 {
				return convert.Result{}, mistakes
			}
			var unlisted []convert.Note
			if *fromCluster {
				live, notes, err := readForeignConfig(cmd.Context(), kubeconfig)
				if err != nil {
					return convert.Result{}, err
				}
				documents, unlisted = append(documents, live...), notes
			}
			imported, err := convert.Import(cmd.Context(), documents, options)
			imported.Notes = slices.Concat(unlisted, imported.Notes)
			return imported, err
		})
		if err != nil {
			return err
		}
		return printImport(cmd, *output, imported)
	}
	return cmd
}

// checkChart gives the chart its own name, as a user may write it with its repository.
func checkChart(options *convert.Options, hasFiles bool) error {
	name := convert.ChartName(options.Chart)
	switch {
	case options.Chart == "" && options.ChartVersion != "":
		return errors.New("--chart-version needs --chart")
	case options.Chart != "" && name == "":
		return fmt.Errorf("--chart %q is not a chart that Riser reads; use one of %s", options.Chart, strings.Join(convert.Charts(), ", "))
	case options.Chart != "" && !hasFiles:
		return errors.New("--chart needs the chart's values; name their file with -f")
	}
	options.Chart = name
	return nil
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
func readForeignConfig(ctx context.Context, kubeconfig clientcmd.ClientConfig) ([]manifest.Document, []convert.Note, error) {
	c, err := connect(kubeconfig)
	if err != nil {
		return nil, nil, err
	}
	if c.client, err = client.NewWithWatch(c.config, client.Options{Log: klog.Background()}); err != nil {
		return nil, nil, err
	}
	return convert.ReadCluster(func(kind schema.GroupKind, name string) (documents []manifest.Document, err error) {
		q := query{plural: kind.Kind + " objects"}
		if name != "" {
			q.options = []client.ListOption{client.MatchingFields{metav1.ObjectNameField: name}}
		}
		mapping, err := c.client.RESTMapper().RESTMapping(kind)
		if meta.IsNoMatchError(err) {
			return nil, nil
		} else if err != nil {
			return nil, c.explain(q, err)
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
			return nil, mistakes
		}
		return documents, err
	})
}

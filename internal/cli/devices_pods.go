package cli

import (
	"context"
	"encoding/json"
	"errors"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/scheme"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"riser.io/riser/api/v1alpha1"
)

// podRows is how many rows of the table of pods one request lists.
const podRows = 10 * pageSize

// podKey names a pod on a node. The namespace is empty where it is not known.
type podKey struct{ node, namespace, name string }

// activePods are the pods that have not ended.
type activePods map[podKey]bool

func (a activePods) has(node string, holder v1alpha1.UnitHolder) bool {
	return a[podKey{node, holder.Namespace, holder.Pod}] || a[podKey{node, "", holder.Pod}]
}

// listActivePods reads those of one node, or of all if node is empty. It asks for the table that kubectl prints,
// which is the only small form of a pod that names its node. A fleet's table comes without the pods' metadata,
// and so without their namespaces, because managedFields would make it many times larger.
func (c *cluster) listActivePods(ctx context.Context, node string) (activePods, error) {
	api, err := corev1client.NewForConfig(c.config)
	if err != nil {
		return nil, err
	}
	selector, include := notEnded, metav1.IncludeNone
	if node != "" {
		selector, include = selector+",spec.nodeName="+node, metav1.IncludeMetadata
	}
	defer c.meter.erase()
	for active, next := (activePods{}), ""; ; {
		c.meter.showRead("pods", len(active), nil)
		options := &metav1.ListOptions{FieldSelector: selector, Limit: podRows, Continue: next}
		answer := api.RESTClient().Get().Resource("pods").VersionedParams(options, scheme.ParameterCodec).Param("includeObject", string(include)).
			SetHeader("Accept", "application/json;as=Table;v=v1;g=meta.k8s.io").Do(ctx)
		body, err := answer.Raw()
		if err != nil {
			return nil, answer.Error()
		}
		if next, err = active.add(body); err != nil || next == "" {
			return active, err
		}
	}
}

// add enters the pods of one page of a table, and returns the token for the next page.
func (a activePods) add(page []byte) (next string, err error) {
	var table struct {
		Metadata          metav1.ListMeta
		ColumnDefinitions []metav1.TableColumnDefinition
		Rows              []struct {
			Cells  []any
			Object metav1.PartialObjectMetadata
		}
	}
	if err := json.Unmarshal(page, &table); err != nil {
		return "", err
	}
	column := func(name string) int {
		return slices.IndexFunc(table.ColumnDefinitions, func(d metav1.TableColumnDefinition) bool { return d.Name == name })
	}
	nameColumn, nodeColumn := column("Name"), column("Node")
	for _, row := range table.Rows {
		if min(nameColumn, nodeColumn) < 0 || max(nameColumn, nodeColumn) >= len(row.Cells) {
			return "", errors.New("their table lacks the column Name or Node")
		}
		name, _ := row.Cells[nameColumn].(string)
		host, _ := row.Cells[nodeColumn].(string)
		a[podKey{host, row.Object.Namespace, name}] = true
	}
	return table.Metadata.Continue, nil
}

"""BERTopic, given our UMAP and HDBSCAN, finds topics in real text and labels new documents.

`make notebooks` runs this, since it needs their embedding model. The text is the summaries of the installed
libraries' docstrings.
"""

import os
import pickle

import numpy as np
from bertopic import BERTopic
from sentence_transformers import SentenceTransformer
from sklearn.feature_extraction.text import CountVectorizer

import arrowgpu as ag
from notebooks.docstrings import paragraphs

MODEL = os.environ.get("MINILM", "sentence-transformers/all-MiniLM-L6-v2")
# Sentences that are in no docstring, and a word that the topic of each must have.
UNSEEN = {
    "Design a digital lowpass filter of the given order.": "filter",
    "Compute the inverse Fourier transform of a sampled signal.": "fourier",
    "Factorize a square matrix and find its eigenvalues.": "matrix",
}


def new_model(encoder):
    return BERTopic(
        embedding_model=encoder,
        umap_model=ag.UMAP(n_neighbors=15, n_components=5, min_dist=0.0, metric="cosine"),
        hdbscan_model=ag.HDBSCAN(min_cluster_size=15, prediction_data=True),
        vectorizer_model=CountVectorizer(stop_words="english"),
    )


def main():
    everything = paragraphs().drop_duplicates("text").sample(frac=1, random_state=0)
    texts, encoder = everything.text.tolist(), SentenceTransformer(MODEL)
    encoder.max_seq_length = 32
    vectors, cut = encoder.encode(texts), len(texts) * 4 // 5

    model = new_model(encoder)
    topics = np.array(model.fit_transform(texts[:cut], vectors[:cut])[0])
    print(model.get_topic_info()[["Count", "Name"]].head(8))
    assert topics.max() >= 10, "too few topics"
    assert (topics < 0).mean() < 0.5, "too much noise"

    # A held-out document mostly gets the topic of the fitted one that is nearest to it.
    found = np.array(model.transform(texts[cut:], vectors[cut:])[0])
    expected = topics[(vectors[cut:] @ vectors[:cut].T).argmax(axis=1)]
    labelled = (found >= 0) & (expected >= 0)
    agreement = (found == expected)[labelled].mean()
    print(f"{labelled.mean():.0%} of held-out documents are labelled, {agreement:.0%} as their nearest is")
    assert labelled.mean() > 0.4
    assert agreement > 0.85

    for (text, word), topic in zip(UNSEEN.items(), model.transform(list(UNSEEN))[0], strict=True):
        words = [word for word, _ in model.get_topic(topic)]
        print(text, words[:4])
        assert topic >= 0
        assert word in words

    model.umap_model, model.hdbscan_model = pickle.loads(
        pickle.dumps((model.umap_model, model.hdbscan_model))
    )
    assert np.array_equal(model.transform(texts[cut:], vectors[cut:])[0], found)

    # BERTopic hands labels to UMAP, with -1 for the unlabelled.
    libraries = np.where(np.arange(cut) % 2, everything.library.factorize()[0][:cut], -1)
    guided = np.array(new_model(encoder).fit_transform(texts[:cut], vectors[:cut], y=libraries)[0])
    assert guided.max() >= 3
    assert not np.array_equal(guided, topics)


if __name__ == "__main__":
    main()

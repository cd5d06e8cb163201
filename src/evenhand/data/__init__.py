"""Public data sets, users' files and the starter set."""

from evenhand.data.access import Data
from evenhand.data.catalogue import Catalogue
from evenhand.data.kinds import dataset_spec
from evenhand.data.specs import CorpusSpec

__all__ = ["Catalogue", "CorpusSpec", "Data", "dataset_spec"]
